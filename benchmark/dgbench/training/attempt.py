"""One worker's attempt at claimed runs: resume, train, checkpoint on a timer, record the end."""

import errno
import io
import re
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple

import torch

from dgbench.errors import MachineError, summary
from dgbench.planning.algorithms import updating_class
from dgbench.planning.plan import Run
from dgbench.store.launches import Event, taken_over
from dgbench.store.results import Failure
from dgbench.store.run_claims import Claim, ClaimLostError, StoreWriteError, is_out_of_room
from dgbench.training import live
from dgbench.training.keeping import Wishes
from dgbench.training.replay.replayer import Replayer, StaleReplayError
from dgbench.training.run_builder import RunBuilder
from dgbench.training.saving import SaveTimer
from dgbench.training.scoring import Scoring
from dgbench.training.trainer import Trainer

_LOST_MOUNT = (errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ESHUTDOWN)
_NOT_TOGETHER = "it will be trained separately"
_REPLAYING = "replaying it"


class Claimed(NamedTuple):
    run: Run
    claim: Claim


class Attempt:
    """An attempt at one run, or at several that make the same updates."""

    def __init__(
        self,
        claimed: Sequence[Claimed],
        builder: RunBuilder,
        emit: Callable[[Event], None],
        should_stop: Callable[[], bool],
        report_seconds: float = 1.0,
        shares_gpu: bool = False,
        has_neighbours: bool = False,
    ) -> None:
        """`has_neighbours` is true if this process may train other runs between its steps."""
        #: The runs that have not ended yet, by id.
        self._open = {each.run.id: each for each in claimed}
        self._run, self._claim = claimed[0]
        self._builder, self._emit, self._should_stop = builder, emit, should_stop
        self._report_seconds, self._shares_gpu = report_seconds, shares_gpu
        self._has_neighbours = has_neighbours
        self._replayer: Replayer | None = None
        self._checkpoint_is_suspect = self._started_over = self._is_shared = False
        self._step = 0
        #: Why replay has failed for these runs, once the user has been told.
        self._replay_fault: str | None = None
        self._wishes: dict[str, Wishes] = {}
        #: Whether it ended with an error, from which a GPU may not recover.
        self.met_an_error = False
        #: Whether it ran out of memory on a GPU that it shares with other workers.
        self.was_crowded = False

    def make(self) -> None:
        for _ in self.steps():
            pass

    def steps(self) -> Iterator[Trainer]:
        """Trains the runs, and emits for each an event that says how its attempt ended.

        It yields between steps. StoreWriteError and MachineError are raised, and not recorded as a
        failure of a run.
        """
        try:
            try:
                # Not watched: the rules and metrics that this loads are no part of a run's code.
                for run, claim in self._open.values():
                    earlier, room = claim.earlier_files(), claim.free_bytes()
                    self._wishes[run.id] = self._builder.wishes(run, earlier, room)
                with self._builder.plugins.watcher.watching():
                    try:
                        yield from self._train()
                    except StaleReplayError as error:
                        self._drop_replayed_steps(error)
                        yield from self._train()
            except (ClaimLostError, StoreWriteError, MachineError):
                raise
            except (Exception, SystemExit) as error:
                self._handle(error)
        except ClaimLostError as lost:
            self._end(taken_over(*lost.args))
            self._end_all("left", "a run that it was trained with was taken over")

    def _handle(self, error: BaseException) -> None:
        self.met_an_error = True
        if is_out_of_room(error) or getattr(error, "errno", None) in _LOST_MOUNT:
            traceback.print_exception(error)
            raise MachineError(summary(error)) from error
        if self._shares_gpu and _is_out_of_gpu_memory(error):
            self.was_crowded = True
            text = "out of GPU memory; it will be tried again with fewer runs on that GPU"
            self._end_all("crowded", text)
        elif how := self._other_suspect(error):
            # Each goes on alone from its last checkpoint, so that only a faulty one fails.
            traceback.print_exception(error)
            cause = f"{how} met {summary(error)}"
            for each in self._open.values():
                each.claim.add_setback(cause)
            self._end_all("left", f"it will be trained alone, since {cause}")
        else:
            self._end(self._fail(error))
            self._end_all("left", _NOT_TOGETHER)

    def _other_suspect(self, error: BaseException) -> str | None:
        """What else may have caused the error. A GPU reports one to whichever run comes next."""
        if self._is_shared or (self._has_neighbours and _is_memory_or_gpu_error(error)):
            return "training it together with others"
        return _REPLAYING if self._replayer and self._replayer.has_recorded else None

    def _train(self) -> Iterator[Trainer]:
        trainer = self._resume() or self._new_trainer()
        for each in list(self._open.values())[1:]:
            if not self._join(trainer, each):
                self._end(Event("left", each.run.id, text=_NOT_TOGETHER))
        self._is_shared = len(trainer.scorings) > 1
        going = {each: self._open[each.spec.id] for each in trainer.scorings}
        self._report(trainer, going)
        for run_id in self._open:
            self._emit(Event("training", run_id, trainer.step))
        timer = SaveTimer(trainer, self._builder.plan.checkpoint_seconds)
        reported = time.monotonic()
        while True:
            trainer.advance()
            self._step = trainer.step
            if trainer.replayer.fault and not self._replay_fault:
                self._replay_fault = trainer.replayer.fault
                text = f"it goes on without replay, which is slower: {self._replay_fault}"
                self._emit(Event("notice", self._run.id, text=text))
            for scoring in list(filter(trainer.has_ended, going)):
                run, claim = going.pop(scoring)
                result = trainer.result(self._builder.provenance(run), scoring)
                claim.finish(result, trainer.files(scoring))
                self._end(Event(result.state, run.id, trainer.step))
            if not going:
                return
            now, stop = time.monotonic(), self._should_stop()
            if stop or timer.is_due():
                self._save(trainer, going)
                timer.note_save()
            if stop or now - reported >= self._report_seconds:
                self._report(trainer, going)
                reported = now
            if stop:
                self._end_all("left", f"saved at step {trainer.step}")
                return
            yield trainer
            timer.note_turn()

    def _new_trainer(self) -> Trainer:
        trainer = self._builder.trainer(self._run, self._wishes[self._run.id])
        self._replayer = replayer = trainer.replayer
        setbacks = [] if replayer.why_eager else self._claim.setbacks()
        if self._replay_fault:
            replayer.stay_eager(self._replay_fault)
        # One setback is more often due to a neighbour, or to the machine.
        elif len(setbacks) > 1 or any(each.startswith(_REPLAYING) for each in setbacks):
            replayer.stay_eager(f"in an earlier attempt, {setbacks[-1]}")
        return trainer

    def _drop_replayed_steps(self, error: StaleReplayError) -> None:
        """Its checkpoints may hold wrong steps too."""
        self._replay_fault, self._checkpoint_is_suspect = str(error), False
        self._run, self._claim = next(iter(self._open.values()))
        for run, claim in self._open.values():
            claim.drop_checkpoint()
            text = f"starts again from step 0 without replay: {error}"
            self._emit(Event("notice", run.id, text=text))

    def _join(self, trainer: Trainer, other: Claimed) -> bool:
        """If anything is amiss, the run is left for an attempt of its own, which will say what."""
        run, claim = other
        try:
            method = self._builder.method(run, self._wishes[run.id])
            # Planning saw to this, but the plugin may have been edited since.
            if updating_class(method.algorithm) is not updating_class(type(trainer.algorithm)):
                return False
            saved = io.BytesIO(claim.checkpoint.read_bytes()) if claim.checkpoint.exists() else None
            check_code = partial(self._builder.plugins.continue_from, run)
            return trainer.join(method, saved, check_code) is not None
        except (Exception, SystemExit):
            traceback.print_exc()
            return False

    def _end(self, event: Event) -> None:
        claim = self._open.pop(event.run_id).claim
        self._emit(event)
        claim.release()

    def _end_all(self, kind: Literal["left", "crowded"], text: str) -> None:
        for run_id in list(self._open):
            self._end(Event(kind, run_id, self._step, text))

    def _report(self, trainer: Trainer, going: Mapping[Scoring, Claimed]) -> None:
        for scoring, each in going.items():
            live.report(self._builder, trainer, scoring, each.claim)

    def _save(self, trainer: Trainer, going: Mapping[Scoring, Claimed]) -> None:
        for scoring, (run, claim) in going.items():
            with claim.writing_checkpoint() as file:
                trainer.save(file, self._builder.plugins.provenance(run), scoring)
            if not self._started_over:  # after a restart, this checkpoint may be unusable too
                claim.clear_setbacks()
        self._checkpoint_is_suspect = False

    def _resume(self) -> Trainer | None:
        if not self._claim.checkpoint.exists():
            return None
        trainer = self._new_trainer()
        saved = io.BytesIO(self._claim.checkpoint.read_bytes())  # a read error is not damage
        try:
            trainer.restore(saved, partial(self._builder.plugins.continue_from, self._run))
        except Exception as error:
            if _is_memory_or_gpu_error(error):
                raise
            traceback.print_exc()
            cause = f"its checkpoint cannot be used: {summary(error)}"
            text = f"starts again from step 0, as {cause} ({self._claim.checkpoint})"
            self._emit(Event("notice", self._run.id, text=text))
            self._claim.add_setback(cause)
            self._claim.drop_checkpoint()
            self._started_over = True
            return None
        self._checkpoint_is_suspect = True
        return trainer

    def _fail(self, error: BaseException) -> Event:
        traceback.print_exception(error)
        # The retry resumes from the checkpoint, unless resuming from it is what just failed.
        has_other_cause = _is_memory_or_gpu_error(error) or isinstance(error, OSError)
        if self._checkpoint_is_suspect and not has_other_cause:
            self._claim.drop_checkpoint()
        failure = Failure(
            error=summary(error),
            traceback="".join(traceback.format_exception(error)),
            provenance=self._builder.provenance(self._run),
        )
        self._claim.fail(failure)
        return Event("failed", self._run.id, self._step, failure.error)


def _is_memory_or_gpu_error(error: BaseException) -> bool:
    """True for memory and GPU errors, which say nothing about the checkpoint."""
    matches = isinstance(error, RuntimeError) and re.search("CUDA|cuDNN|allocate", str(error))
    return bool(matches) or isinstance(error, MemoryError | torch.cuda.OutOfMemoryError)


def _is_out_of_gpu_memory(error: BaseException) -> bool:
    """True if the GPU ran out of memory. cuDNN and cuBLAS report that with their own messages."""
    matches = re.search("out of memory|_ALLOC_FAILED|ALLOCATION_FAILED", str(error))
    return isinstance(error, torch.cuda.OutOfMemoryError) or bool(matches)
