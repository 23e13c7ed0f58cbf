"""Makes a run's updates: by replay where that is shown to be right, and otherwise eagerly."""

import operator
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from dgbench.api.algorithm import Algorithm
from dgbench.errors import summary
from dgbench.planning.spec import RunSpec
from dgbench.training import randomness
from dgbench.training.data.run_data import RunData
from dgbench.training.replay import comparison, eligibility
from dgbench.training.replay.comparison import HostState
from dgbench.training.replay.record import (
    NotReplayableError,
    Record,
    Recorder,
    UnsuitedError,
    copy_of,
    setting,
)
from dgbench.training.replay.recording import Recording, move_counts_to_device
from dgbench.training.replay.trace import Trace
from dgbench.training.schedule import Scheduler
from dgbench.training.state.undo import Undo

#: The first steps of a phase are eager, so they may make an optimizer or its state.
_EAGER_STEPS = 2
#: So many replays of a new record are compared with eager steps.
_COMPARED_STEPS = 3
_MOST_PHASES = 16


class StaleReplayError(Exception):
    """A step has changed since it was last checked, so earlier replays may have been wrong."""


@dataclass
class _Phase:
    eager_steps: int = 0
    record: Record | None = None
    operations: list[Any] = field(default_factory=list)
    bytes_made: int = 0
    replays: int = 0
    #: The number of replays at the last check.
    checked: int = 0


class Replayer:
    """It has no state outside itself, but for the global random generators, which it restores."""

    #: Once a record has been compared, it is checked again when its replays have grown so much.
    check_growth = 8

    def __init__(
        self, spec: RunSpec, data: RunData, scheduler: Scheduler, back_end: type[Recorder] | str
    ) -> None:
        """A string as `back_end` is the reason for eager steps."""
        self._spec, self._data, self._scheduler = spec, data, scheduler
        self._back_end = None if isinstance(back_end, str) else back_end
        self.why_eager = back_end if isinstance(back_end, str) else None
        #: The same, if the run was meant to be replayed, and a check or the capture failed.
        self.fault: str | None = None
        self.replayed_steps = 0
        #: Whether it has begun to record, after which an error may be replay's fault.
        self.has_recorded = False
        self._phases: dict[str, _Phase] = {}
        self._feed: Callable[[Callable[[], Any]], Any] = operator.call

    def attach(self, algorithm: Algorithm) -> None:
        """It comes later, because its constructor is handed `feed`."""
        self._algorithm = algorithm
        self.why_eager = self.why_eager or eligibility.why_not_replayable(algorithm, self._spec)

    def feed(self, make: Callable[[], Any]) -> Any:
        """Every input of a step passes through here."""
        return self._feed(make)

    def update(self, step: int) -> None:
        if self.why_eager:
            self._step(step)
            return
        phase = self._phases.setdefault(self._algorithm.step_phase(), _Phase())
        if phase.eager_steps < _EAGER_STEPS:
            self._drop_records()  # this step may replace tensors that they use
            phase.eager_steps += 1
            if len(self._phases) > _MOST_PHASES:
                self._give_up(NotReplayableError(f"it names over {_MOST_PHASES} phases"), step)
            self._step(step)
        elif obstacle := self._try_replay(phase, step):
            self._give_up(obstacle, step)
            self._step(step)
        else:
            self.replayed_steps += 1

    @property
    def is_settled(self) -> bool:
        """Whether its steps now take their usual time."""
        replays = [phase.replays for phase in self._phases.values()]
        return bool(self.why_eager) or max(replays, default=0) >= _COMPARED_STEPS

    @property
    def step_bytes(self) -> int:
        """The size of the tensors that a step makes. It is 0 unless it has settled into replay."""
        if self.why_eager or not self.is_settled:
            return 0
        return sum(phase.bytes_made for phase in self._phases.values())

    def state(self) -> dict[str, Any]:
        return {"replayed_steps": self.replayed_steps, "fault": self.fault}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Records are made anew. A run that has met a fault stays eager."""
        self._phases.clear()
        self.replayed_steps = state.get("replayed_steps", 0)
        if fault := state.get("fault"):
            self.stay_eager(fault)

    def stay_eager(self, fault: str) -> None:
        self.why_eager = self.fault = fault

    def collect_logs(self) -> None:
        """Call it before reading the algorithm's `logged`."""
        for phase in self._phases.values():
            if phase.record:
                phase.record.move_logs_to(self._algorithm.logged)

    def provenance(self) -> dict[str, Any]:
        why = {"why_eager": self.why_eager} if self.why_eager else {}
        return {"replayed_steps": self.replayed_steps, **why}

    def _step(self, step: int) -> None:
        with self._scheduler.during(step):
            returned = self._algorithm.update(self._feed(partial(self._data.draw, "main")))
        if isinstance(returned, Mapping):
            self._algorithm.log(**returned)

    def _try_replay(self, phase: _Phase, step: int) -> Exception | None:
        """If it returns an obstacle, the run is as it was before this step."""
        is_new = phase.replays < _COMPARED_STEPS
        if is_new or phase.replays >= self.check_growth * phase.checked or self._ends_phase(step):
            if obstacle := self._check(phase, step):
                if phase.replays > phase.checked and isinstance(obstacle, NotReplayableError):
                    raise StaleReplayError(f"at step {step:,}, {obstacle}")
                return obstacle
            phase.checked = phase.replays + 1
        if not is_new:
            assert phase.record
            try:
                self._replay(phase.record, step)
            except NotReplayableError as error:
                raise StaleReplayError(f"at step {step:,}, {error}") from error
        phase.replays += 1
        return None

    def _replay(self, record: Record, step: int) -> None:
        record.fill_inputs()
        with self._scheduler.during(step):
            record.replay()

    def _ends_phase(self, step: int) -> bool:
        if step + 1 == self._spec.steps:
            return True
        with setting(self._algorithm, "step", step + 1):
            return self._algorithm.step_phase() not in self._phases

    def _check(self, phase: _Phase, step: int) -> Exception | None:
        """Checks the record, which it makes if need be. A new one is left replayed once more."""
        self.collect_logs()
        move_counts_to_device(self._algorithm)
        undo = None
        try:
            undo = self._undo()
            record = self._traced(phase, step, undo)
            if phase.replays < _COMPARED_STEPS:
                self._compare(record, step, undo)
        except Exception as error:  # if the step itself is at fault, the eager one will raise too
            if undo:
                self.collect_logs()
                undo()
            # A new error, since the traceback holds the step's memory.
            if isinstance(error, NotReplayableError):
                return type(error)(str(error))
            return RuntimeError(f"recording its step met {summary(error, 200)}")
        return None

    def _traced(self, phase: _Phase, step: int, undo: Callable[[], None]) -> Record:
        """The exact check: this step has the record's operations and inputs, and nothing else."""
        assert self._back_end
        device, trace = self._data.device, Trace(self._data.device)
        draft = self._record(trace, None, step)
        after_step = HostState(self._algorithm, device)
        undo()
        if phase.record:
            comparison.require_same_operations(phase.operations, trace.operations)
        elif trace.bytes_made > eligibility.MOST_STEP_BYTES:
            raise UnsuitedError(eligibility.TOO_LARGE)
        record = phase.record or draft
        record.fill_inputs()
        after_step.require_same(HostState(self._algorithm, device))
        comparison.require_same_inputs(draft, record)
        undo()
        if not phase.record:
            # Only now, since a capture that fails is costly to recover from.
            self.has_recorded = True
            phase.record = self._record(self._back_end(device), draft, step)
            phase.operations, phase.bytes_made = trace.operations, trace.bytes_made
            phase.record.clear_logs()
            undo()
        return phase.record

    def _compare(self, record: Record, step: int, undo: Callable[[], None]) -> None:
        assert self._back_end
        values = partial(comparison.values_of, self._algorithm, self._data.device)

        def eager() -> dict[str, torch.Tensor]:
            undo()
            with self._feeding(lambda make: copy_of(make())):  # the step may edit its batch
                self._step(step)
            return values()

        before, expected = values(), eager()
        undo()
        self._replay(record, step)
        self.collect_logs()
        back_to_replayed, again = self._undo(), None if self._back_end.is_exact else eager
        comparison.require_same_values(before, expected, values(), again)
        back_to_replayed()

    def _record(self, recorder: Recorder, draft: Record | None, step: int) -> Record:
        is_pooled, is_scheduled = self._spec.sampler == "pooled", bool(self._spec.schedule)
        recording = Recording(self._algorithm, recorder, draft, is_pooled, is_scheduled)
        with self._feeding(recording.feed):
            return recording.of(partial(self._step, step))

    def _feeding(self, feed: Callable[[Callable[[], Any]], Any]) -> AbstractContextManager[None]:
        return setting(self, "_feed", feed)

    def _undo(self) -> Callable[[], None]:
        device, drawn = self._data.device, self._data.drawn.copy()
        undo, generators = Undo(self._algorithm), randomness.get_state(device)

        def restore() -> None:
            undo()
            randomness.set_state(generators, device)
            self._data.drawn.clear()
            self._data.drawn.update(drawn)

        return restore

    def _drop_records(self) -> None:
        self.collect_logs()
        for phase in self._phases.values():
            phase.record, phase.replays, phase.checked = None, 0, 0

    def _give_up(self, obstacle: Exception, step: int) -> None:
        self._drop_records()
        self.why_eager = f"from step {step:,}, {obstacle}" if self.replayed_steps else str(obstacle)
        self.fault = None if isinstance(obstacle, UnsuitedError) else self.why_eager
