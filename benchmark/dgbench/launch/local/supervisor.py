"""Keeps workers running on this machine until every run has ended, or the launch is stopped."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from dgbench.launch.local.executor import LocalJob, submit
from dgbench.launch.local.standby import Standby
from dgbench.launch.looks import Looks, why_it_stops
from dgbench.launch.outcome import Outcome, out_of_room
from dgbench.launch.waits import Waits
from dgbench.launch.worker import STOP_GRACE_SECONDS, Worker
from dgbench.launch.worker_pool import Slot, WorkerPool
from dgbench.planning.plan import Plan, Run
from dgbench.progress import Progress, Reporter
from dgbench.store import Store
from dgbench.store.launches import Event
from dgbench.store.owed import as_seen_by
from dgbench.store.run_claims import Activity
from dgbench.store.runs import FINISHED, State

_TICK_SECONDS = 0.2
#: While the workers exit.
_LAST_TICK_SECONDS = 0.02
_RESCAN_SECONDS = 10.0


class Supervisor:
    def __init__(
        self,
        plan: Plan,
        runs: Sequence[Run],
        store: Store,
        slots: Sequence[Slot],
        reporter: Reporter,
        standby: Standby | None = None,
    ) -> None:
        self._store, self._reporter, self._tell = as_seen_by(plan, store), reporter, reporter.tell
        self._runs = {run.id: run for run in runs}
        self._open, self._waits = set(self._runs), Waits(runs)
        #: It becomes shorter if a look decides the declared comparisons.
        self.plan, self._looks = plan, Looks(plan, store, reporter.warn)
        self._launch = launch = store.sweeps.new_launch(plan)

        def start(slot: Slot) -> LocalJob:
            name, places = launch.new_name("worker"), (str(store.root), str(launch.folder))
            worker = Worker(name, *places, slot.device, slot.gpu, shares_gpu=slot.is_shared)
            job = standby.take(worker, plan.threads) if standby else None
            job = job or submit(worker, launch.job_folder(name), plan.threads)
            return LocalJob(name, job, launch)

        self._pool = WorkerPool(store, launch, slots, start)
        self._outcome = Outcome()
        self._warnings: set[str] = set()
        self._interrupts = 0
        self._steps = sum(run.spec.updates for run in runs)
        self._steps_ended = self._steps_resumed = 0
        self._training_since: float | None = None
        self._next_rescan = 0.0
        self._said_waiting = False

    def run(self, meanwhile: Callable[[], object] = lambda: None) -> Outcome:
        """`meanwhile` is called once, when the workers have been started."""
        lease = self._launch.enrol("launcher")
        try:
            with self._counting_interrupts():
                goes_on = self._tick()
                meanwhile()
                while goes_on:
                    time.sleep(_TICK_SECONDS if self._open else _LAST_TICK_SECONDS)
                    goes_on = self._tick()
        finally:
            self._request_stop()  # if this process crashes, its workers must stop too
            lease.release()
        if self._launch.ran_out_of_room():
            self._outcome.error = self._outcome.error or out_of_room(self._store)
        self._outcome.interrupted = bool(self._interrupts)
        return self._outcome

    def _tick(self) -> bool:
        """False when the launch is over."""
        outcome, pool = self._outcome, self._pool
        if not outcome.stopped and (self._interrupts or self._launch.stop_requested()):
            outcome.stopped = True
            self._request_stop()
            self._tell(
                "Stopping: workers are saving their checkpoints. Interrupt again to kill them."
            )
        if self._interrupts > 1:
            pool.stop_workers(grace_seconds=0)
        for event in pool.poll():
            self._handle(event)
        active = self._store.claims.active(self._open.__contains__)
        self._rescan(
            force=bool(pool.free_slots) and pool.unclaimed(self._open, active, self._waits) > 0
        )
        if not outcome.stopped and (shorter := self._looks.stop_if_decided(self._launch)):
            self._follow(shorter)
        self._reporter.send(self._progress(active))
        if outcome.stopped or not self._open:
            return bool(pool)
        pool.start_workers(pool.unclaimed(self._open, active, self._waits))
        if active and not pool and not self._said_waiting:
            self._said_waiting = True
            hosts = ", ".join(sorted({activity.holder.host for activity in active.values()}))
            self._tell(f"Waiting for the runs that another launch is training, on {hosts}.")
        return True

    def _follow(self, shorter: Plan) -> None:
        """Drops the later trials. New workers finish the other rows' runs of the earlier ones."""
        self._tell(why_it_stops(shorter))
        self.plan = shorter
        self._runs = {
            id_: run for id_, run in self._runs.items() if run.spec.trial < shorter.trials
        }
        self._open &= self._runs.keys()
        ended = self._outcome.ended = {
            k: v for k, v in self._outcome.ended.items() if k in self._runs
        }
        self._steps = sum(run.spec.updates for run in self._runs.values())
        self._steps_ended = sum(self._runs[run_id].spec.updates for run_id in ended)
        self._pool.stop_workers(STOP_GRACE_SECONDS)

    def _handle(self, event: Event) -> None:
        run = self._runs.get(event.run_id, event.run_id)
        match event.kind:
            case "gave-up":
                self._outcome.error = self._outcome.error or event.text
                self._outcome.stopped = True
                self._request_stop()
            case "training":
                self._training_since = self._training_since or time.monotonic()
                if event.step:
                    self._steps_resumed += event.step
                    self._tell(f"{run}: resumed from step {event.step}")
            case _ if event.run_id and event.run_id not in self._runs and self.plan.is_cut_short:
                self._outcome.trained += event.kind in FINISHED
            case "notice" if not run:
                if event.text not in self._warnings:  # every worker may send it, for every run
                    self._warnings.add(event.text)
                    self._reporter.warn(event.text)
            case "notice" | "left" | "crowded" | "died":
                self._tell(f"{run}: {event.text}")
            case "done" | "diverged" | "failed":
                if event.run_id in self._waits.parents:
                    self._outcome.refined += event.kind != "failed"
                else:
                    self._outcome.trained += event.kind != "failed"
                self._end(event.run_id, event.kind)
                if event.kind != "done":
                    self._tell(f"{run}: {event.kind} {event.text or f'at step {event.step}'}")

    def _end(self, run_id: str, state: State) -> None:
        if run_id in self._open:
            self._open.remove(run_id)
            self._outcome.ended[run_id] = state
            self._steps_ended += self._runs[run_id].spec.updates
            self._pool.idle_exits = 0  # another launch may have claimed each run first

    def _request_stop(self) -> None:
        try:
            self._launch.request_stop()
        except OSError:  # the disk has no room even for an empty file
            self._pool.stop_workers(STOP_GRACE_SECONDS)

    def _rescan(self, force: bool) -> None:
        """Notices the runs that other launches have ended."""
        if not (force or time.monotonic() >= self._next_rescan or not self._pool):
            return
        others = self._open - self._pool.run_ids  # our own workers report theirs in more detail
        for run_id, state in self._store.runs.states_of(others).items():
            self._end(run_id, state)
        self._next_rescan = time.monotonic() + _RESCAN_SECONDS

    def _progress(self, active: dict[str, Activity]) -> Progress:
        running = [activity.step for run_id, activity in active.items() if run_id in self._open]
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

        if threading.current_thread() is not threading.main_thread():  # only it gets signals
            yield
            return
        before = {
            number: signal.signal(number, count) for number in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
