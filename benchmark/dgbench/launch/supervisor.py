"""Keeps workers running on this machine until every run has ended, or the launch is stopped."""

import itertools
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from dgbench.launch.local import LocalJob, Slot
from dgbench.planning.plan import Plan, Run
from dgbench.store import Store
from dgbench.store.claims import Activity
from dgbench.store.results import Failure
from dgbench.store.runs import State
from dgbench.store.sweeps import Event

#: A run that kills its worker this often without reaching a new checkpoint is marked as failed.
MOST_DEATHS = 3
_TICK_SECONDS = 0.2
_RESCAN_SECONDS = 10.0


@dataclass(frozen=True)
class Progress:
    runs_ended: int
    runs: int
    running: int
    steps_done: int
    steps: int
    seconds_left: float | None


@dataclass
class Outcome:
    ended: dict[str, State] = field(default_factory=dict)
    #: How many of them this launch's own workers trained.
    trained: int = 0
    stopped: bool = False
    #: Why the launch could not go on, if it could not.
    error: str | None = None


@dataclass
class _Member:
    job: LocalJob
    run_id: str | None = None
    began_at_step: int = 0
    has_claimed: bool = False


class Supervisor:
    """Workers take runs from the store themselves; this only starts, replaces and stops them."""

    def __init__(
        self,
        plan: Plan,
        runs: Sequence[Run],
        store: Store,
        slots: Sequence[Slot],
        tell: Callable[[str], None],
        show: Callable[[Progress], None],
    ) -> None:
        self._plan, self._store, self._tell, self._show = plan, store, tell, show
        self._runs = {run.id: run for run in runs}
        self._free_slots = list(slots)
        self._most_idle_exits = MOST_DEATHS * len(slots)
        self._launch = store.sweeps.new_launch(plan)
        self._names = (f"worker-{number}" for number in itertools.count(1))
        self._members: list[_Member] = []
        self._outcome = Outcome()
        self._deaths: Counter[tuple[str, int]] = Counter()
        self._idle_exits = self._interrupts = 0
        self._steps = sum(run.spec.steps for run in runs)
        self._steps_ended = self._steps_resumed = 0
        self._training_since: float | None = None
        self._next_rescan = 0.0
        self._said_waiting = False

    def run(self) -> Outcome:
        lease = self._launch.enrol("launcher")
        try:
            with self._counting_interrupts():
                while self._tick():
                    time.sleep(_TICK_SECONDS)
        finally:
            self._launch.request_stop()  # after a crash here, workers should not run on unseen
            lease.release()
        return self._outcome

    def _tick(self) -> bool:
        """False when the launch is over."""
        outcome = self._outcome
        if not outcome.stopped and (self._interrupts or self._launch.stop_requested()):
            outcome.stopped = True
            self._launch.request_stop()
            self._tell("Stopping: workers are saving their checkpoints. Ctrl-C ends them at once.")
        for member in list(self._members):
            if self._interrupts > 1:
                member.job.kill()
            alive = member.job.is_alive()  # before its events, so that none comes after
            for event in self._launch.new_events(member.job.name):
                self._handle(member, event)
            if not alive:
                self._retire(member)
        active = self._store.claims.active(
            lambda id_: id_ in self._runs and id_ not in outcome.ended
        )
        self._rescan(force=bool(self._free_slots) and self._unclaimed(active) > 0)
        self._show(self._progress(active))
        if outcome.stopped or len(outcome.ended) == len(self._runs):
            return bool(self._members)
        self._staff(active)
        return True

    def _handle(self, member: _Member, event: Event) -> None:
        run = self._runs.get(event.run_id, event.run_id)
        if event.kind == "gave-up":
            self._give_up(event.text)
        elif event.kind == "claimed":
            member.run_id, member.began_at_step, member.has_claimed = event.run_id, 0, True
        elif event.kind == "training":
            self._training_since = self._training_since or time.monotonic()
            member.began_at_step = event.step
            if event.step:
                self._steps_resumed += event.step
                self._tell(f"{run}: resumed from step {event.step}")
        elif event.kind == "notice":
            self._tell(f"{run}: {event.text}")
        elif event.kind == "left":
            member.run_id = None
            self._tell(f"{run}: {event.text}")
        else:
            member.run_id = None
            self._outcome.trained += event.kind != "failed"
            self._end(event.run_id, event.kind)
            if event.kind != "done":
                self._tell(f"{run}: {event.kind} {event.text or f'at step {event.step}'}")

    def _end(self, run_id: str, state: State) -> None:
        if run_id in self._runs and run_id not in self._outcome.ended:
            self._outcome.ended[run_id] = state
            self._steps_ended += self._runs[run_id].spec.steps
            self._idle_exits = 0

    def _retire(self, member: _Member) -> None:
        self._members.remove(member)
        self._free_slots.append(member.job.slot)
        if self._outcome.stopped:
            return
        log = ", ".join(map(str, self._launch.logs(member.job.name)))
        if member.run_id:
            self._tell(
                f"{self._runs.get(member.run_id, member.run_id)}: its worker died; see {log}"
            )
            self._deaths[member.run_id, member.began_at_step] += 1
            if self._deaths[member.run_id, member.began_at_step] >= MOST_DEATHS:
                self._fail_deadly_run(member.run_id, member.job.name)
        elif not member.has_claimed:
            self._idle_exits += 1
            if self._idle_exits > self._most_idle_exits:
                self._give_up(f"workers keep ending without taking a run; see {log}")

    def _fail_deadly_run(self, run_id: str, worker: str) -> None:
        logs = [log.read_text(errors="replace") for log in self._launch.logs(worker)]
        failure = Failure(
            error=f"its worker died {MOST_DEATHS} times (out of memory, or a crash in native code)",
            traceback="".join("".join(logs).splitlines(keepends=True)[-60:]),
            provenance={},
        )
        if claim := self._store.claims.acquire(run_id):
            with claim:
                claim.fail(failure)

    def _give_up(self, error: str) -> None:
        self._outcome.error = self._outcome.error or error
        self._outcome.stopped = True
        self._launch.request_stop()

    def _rescan(self, force: bool) -> None:
        """Notices the runs that other launches have ended."""
        if not (force or time.monotonic() >= self._next_rescan or not self._members):
            return
        ours = {member.run_id for member in self._members}  # their events tell more
        open_runs = [
            id_ for id_ in self._runs if id_ not in self._outcome.ended and id_ not in ours
        ]
        # One listing beats looking for each run, unless few are left.
        state_of = self._store.runs.states().get if len(open_runs) > 100 else self._store.runs.state
        for run_id in open_runs:
            if state := state_of(run_id):
                self._end(run_id, state)
        self._next_rescan = time.monotonic() + _RESCAN_SECONDS

    def _unclaimed(self, active: dict[str, Activity]) -> int:
        """The runs that nobody has, beyond those that our idle workers are about to take."""
        taken = active.keys() | {member.run_id for member in self._members if member.run_id}
        idle = sum(member.run_id is None for member in self._members)
        ended = self._outcome.ended
        return len(self._runs) - len(ended) - len(taken - ended.keys()) - idle

    def _staff(self, active: dict[str, Activity]) -> None:
        for _ in range(min(self._unclaimed(active), len(self._free_slots))):
            slot = self._free_slots.pop(0)
            job = LocalJob(next(self._names), slot, self._store, self._launch, self._plan.threads)
            self._members.append(_Member(job))
        if active and not self._members and not self._said_waiting:
            self._said_waiting = True
            hosts = ", ".join(sorted({activity.holder.host for activity in active.values()}))
            self._tell(f"Waiting for the runs that another launch is training, on {hosts}.")

    def _progress(self, active: dict[str, Activity]) -> Progress:
        running = [a.step for run_id, a in active.items() if run_id not in self._outcome.ended]
        done = self._steps_ended + sum(running)
        seconds_left = None
        if self._training_since and done > self._steps_resumed:
            elapsed = time.monotonic() - self._training_since
            seconds_left = elapsed * (self._steps - done) / (done - self._steps_resumed)
        ended = len(self._outcome.ended)
        return Progress(ended, len(self._runs), len(running), done, self._steps, seconds_left)

    @contextmanager
    def _counting_interrupts(self) -> Iterator[None]:
        def count(*_: object) -> None:
            self._interrupts += 1

        before = {
            number: signal.signal(number, count) for number in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
