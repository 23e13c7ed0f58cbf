"""The main process of a SLURM job: it keeps workers running, and requeues when time runs out.

It does not import torch or train, so it survives a worker's crash and handles signals at once.
"""

import dataclasses
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import submitit

from dgbench import names
from dgbench.errors import InputError
from dgbench.launch.looks import Looks
from dgbench.launch.slurm import cluster
from dgbench.launch.slurm.cluster import SlurmError
from dgbench.launch.waits import Waits
from dgbench.launch.worker import CLUSTER_POLL_SECONDS, STOP_GRACE_SECONDS, Worker, worker_variables
from dgbench.launch.worker_pool import Slot, WorkerPool, gpu_slots
from dgbench.store import Store
from dgbench.store.launches import Event, Launch
from dgbench.store.lease import Holder
from dgbench.store.owed import as_seen_by

#: A job that makes no progress in this many allocations in a row is not requeued.
MOST_FRUITLESS = 3
MOST_FAILED_AT_ONCE = 8
_REQUEUE_PAUSES = (1, 2, 4, 8, 15, 30, 30, 30)
_GPU_VARIABLES = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_SHARDS_ON_NODE")
_TICK_SECONDS = 1.0
_LOOK_FOR_WORK_SECONDS = 300.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Allocation:
    """Plain data and absolute paths, because submitit pickles it."""

    store_root: str
    launch_folder: str
    job_name: str
    device: str
    gpus: int
    workers: int
    warning_seconds: int

    def __call__(self) -> None:
        with tempfile.NamedTemporaryFile(prefix="dgbench-turn-") as turn:
            _JobSupervisor(self, submitit.JobEnvironment().job_id, turn.name).run()

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """Handles a time-limit warning that arrives before `_JobSupervisor` handles signals."""
        return submitit.helpers.DelayedSubmission(self)

    def slots(self) -> list[Slot]:
        if not self.gpus:
            return [Slot(self.device)] * self.workers
        given = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = given.split(",") if given else [str(number) for number in range(self.gpus)]
        return gpu_slots(self.device, gpus, self.workers)


class _Child:
    """A worker in a process of its own, with a log of its own."""

    def __init__(self, worker: Worker, log: Path, threads: int) -> None:
        self.name, self._log = worker.name, log
        command = [sys.executable, "-u", "-m", Worker.__module__]
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [*command, json.dumps(dataclasses.asdict(worker))],
                env=os.environ | worker_variables(threads),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def is_alive(self) -> bool:
        code = self._process.poll()
        if code is not None and code < 0:
            with suppress(OSError), self._log.open("a") as log:
                log.write(f"Ended by signal {-code}: {signal.strsignal(-code)}\n")
        return code is None

    def send_signal(self, number: int) -> None:
        self._process.send_signal(number)


class _JobSupervisor:
    def __init__(self, allocation: Allocation, job_id: str, turn_file: str) -> None:
        self._allocation, self._job_id, self._turn_file = allocation, job_id, turn_file
        self._store = Store(allocation.store_root)
        self._launch = Launch(Path(allocation.launch_folder))
        self._pool = WorkerPool(self._store, self._launch, allocation.slots(), self._start)
        self._grace_seconds = max(STOP_GRACE_SECONDS, allocation.warning_seconds - 45)
        self._signals: set[int] = set()
        #: Each run's dataset and algorithm, by id.
        self._runs: dict[str, tuple[str, str]] = {}
        self._waits = Waits(())
        self._failed_at_once: list[str] = []
        self._threads, self._plan_stamp = 1, 0
        self._looks: Looks
        self._gave_up = self._made_progress = False

    def run(self) -> None:
        # submitit's handler would requeue the job at once, in the middle of the workers' steps.
        for number in (signal.SIGTERM, signal.SIGUSR2):
            signal.signal(number, lambda received, _: self._signals.add(received))
        try:
            self._free_own_claims()
            self._note_unused_gpus()
            self._keep_workers_going()
        except (InputError, OSError) as error:
            self._give_up(str(error))
            if self._store.is_full(error):
                self._launch.request_stop(out_of_room=True)
        self._pool.stop_workers(self._grace_seconds)
        deadline = time.monotonic() + self._grace_seconds + 5  # SIGKILL does not end every hang
        while self._pool and time.monotonic() < deadline:
            time.sleep(0.1)
            with suppress(OSError):
                self._follow_workers()
        try:
            self._leave()
        except SlurmError as error:
            self._note(f"a job could not requeue itself, or cancel the waiting jobs: {error}")

    def _free_own_claims(self) -> None:
        """Frees the claims from an earlier start of this job.

        It may have died on another node, whose locks are not visible here.
        """
        this_job = self._launch.key, self._job_id
        self._store.claims.expire_if(lambda holder: (holder.launch, holder.job) == this_job)

    def _note_unused_gpus(self) -> None:
        """A site may hand them out unasked, or for an option of its own."""
        if not self._allocation.gpus and any(map(os.environ.get, _GPU_VARIABLES)):
            self._note("jobs were given GPUs, but train on their CPUs; set slurm.gpus to use them")

    def _keep_workers_going(self) -> None:
        pool, next_poll, next_look = self._pool, 0.0, 0.0
        while not (self._signals or self._gave_up):
            now, before = time.monotonic(), len(pool)
            self._follow_workers()
            has_shrunk = len(pool) < before or not pool
            if has_shrunk or now >= next_poll:
                next_poll = now + CLUSTER_POLL_SECONDS
                if self._launch.stop_requested():
                    return
                self._follow_plan()
            if self._signals or self._gave_up:
                return
            if pool.free_slots and (has_shrunk or now >= next_look):
                next_look = now + _LOOK_FOR_WORK_SECONDS
                active = self._store.claims.active()
                pool.start_workers(pool.unclaimed(self._open_runs(), active, self._waits))
                if not (pool or self._has_waited_for_parents()):
                    return
            time.sleep(_TICK_SECONDS)

    def _has_waited_for_parents(self) -> bool:
        """Waits for a parent that another launch is training, if a refined run is left to do.

        Our own jobs refine what they train, but that launch may not. A claim on the first such run
        lets all our other jobs end.
        """
        waiting, claims = self._waits.among(self._open_runs()), self._store.claims
        parents = {parent for run_id in waiting for parent in self._waits.parents[run_id]}
        active = claims.active(parents.__contains__)
        foreign = [id_ for id_, each in active.items() if each.holder.launch != self._launch.key]
        holder = Holder.this_process(self._launch.key, "waiter", self._job_id)
        if not (foreign and (claim := claims.acquire(waiting[0], holder))):
            # A parent may have ended, or been dropped, since the workers looked.
            return self._pool.unclaimed(self._open_runs(), claims.active(), self._waits) > 0
        _log("waiting for the runs that another launch is training")
        self._made_progress = True
        with claim:
            while all(map(claims.is_held, foreign)) and not self._launch.stop_requested():
                for _ in range(round(CLUSTER_POLL_SECONDS / _TICK_SECONDS)):
                    if self._signals:
                        return True
                    time.sleep(_TICK_SECONDS)
        return True

    def _follow_plan(self) -> None:
        """Reloads the plan if a later launch or a look changed it. New workers then follow it."""
        if (stamp := self._launch.plan_stamp()) != self._plan_stamp:
            self._pool.stop_workers(self._grace_seconds)
            plan = self._launch.plan()
            if plan.origin.python:
                plan.origin.python.trust_pickle()  # the launcher has checked who made the pickle
            self._plan_stamp, self._threads = stamp, plan.threads
            self._runs = {run.id: (run.dataset.label, run.algorithm.label) for run in plan.runs()}
            self._store, self._waits = as_seen_by(plan, self._store), Waits(plan.runs())
            self._looks = Looks(plan, self._store, self._note)
        if self._looks.stop_if_decided(self._launch):
            self._follow_plan()

    def _open_runs(self) -> set[str]:
        return self._runs.keys() - self._store.runs.states_of(self._runs).keys()

    def _start(self, slot: Slot) -> _Child:
        allocation, name = self._allocation, self._launch.new_name(f"job-{self._job_id}")
        worker = Worker(
            *(name, allocation.store_root, allocation.launch_folder, slot.device, slot.gpu),
            job=self._job_id,
            grace_seconds=self._grace_seconds,
            turn_file=self._turn_file,
            shares_gpu=slot.is_shared,
        )
        return _Child(worker, self._launch.new_log(name), self._threads)

    def _follow_workers(self) -> None:
        for event in self._pool.poll():
            self._handle(event)

    def _handle(self, event: Event) -> None:
        match event.kind:
            case "gave-up":
                self._give_up(event.text)
            case "notice":
                self._note(f"{event.run_id}: {event.text}" if event.run_id else event.text)
            case "died" | "crowded":
                self._made_progress = True  # cannot repeat forever: setbacks and slots are limited
                _log(f"{event.run_id}: {event.text}")
            case "failed" if not event.step and event.run_id not in self._waits.parents:
                self._failed_at_once.append(event.run_id)
                if self._fails_everything():
                    self._give_up(f"every run fails before its first step: {event.text}")
            case "left" if not event.step and event.run_id not in self._waits.parents:
                pass  # it may have met an error, and will be tried alone
            case "left" | "done" | "diverged" | "failed":
                self._made_progress = True

    def _fails_everything(self) -> bool:
        """True if every run seems to fail on this node before its first step.

        Such a node would fail the whole sweep while the other nodes train one run. Failures of a
        single algorithm or dataset do not count, unless the sweep has no other.
        """
        if self._made_progress or len(self._failed_at_once) < MOST_FAILED_AT_ONCE:
            return False
        planned = set(self._runs.values())
        failed = {self._runs[run_id] for run_id in self._failed_at_once if run_id in self._runs}
        return all(
            len({kind[part] for kind in failed}) >= min(2, len({kind[part] for kind in planned}))
            for part in (0, 1)
        )

    def _give_up(self, cause: str) -> None:
        """Gives up only this allocation, because the cause may be its node."""
        if not self._gave_up:
            self._gave_up = True
            self._note(f"a job gave up on {socket.gethostname()}: {cause}")

    def _note(self, text: str) -> None:
        _log(text)
        self._launch.add_note(text)

    def _leave(self) -> None:
        if self._is_over():
            # Otherwise each waiting job would wait for a GPU and then do nothing.
            cluster.cancel(self._allocation.job_name, only_waiting=True)
        elif (self._signals or self._gave_up) and self._should_requeue():
            for pause in _REQUEUE_PAUSES:  # retry: many jobs reach their time limit at once
                with suppress(SlurmError):
                    self._requeue()
                    return
                time.sleep(pause)
            self._requeue()

    def _is_over(self) -> bool:
        with suppress(InputError, OSError):
            if self._launch.stop_requested():
                return True
            self._follow_plan()
            return not self._open_runs()
        return False

    def _requeue(self) -> None:
        """Requeues this job if it is still RUNNING.

        A job that was cancelled or requeued is COMPLETING by now, and must be left alone. A job
        that is being preempted keeps running for a grace time, and would be lost if it exited.
        """
        jobs = cluster.jobs_named([self._allocation.job_name])
        if any(job.id == self._job_id and job.state == "RUNNING" for job in jobs):
            _log("going back into the queue")
            cluster.requeue(self._job_id)

    def _should_requeue(self) -> bool:
        if signal.SIGTERM in self._signals and not self._made_progress:
            return True  # an early preemption does not count against the job
        try:
            fruitless = self._launch.count_fruitless(self._job_id, not self._made_progress)
        except OSError:
            return self._made_progress
        if fruitless >= MOST_FRUITLESS and not self._gave_up:
            times = names.count(fruitless, "time")
            self._note(f"a job's time ran out {times} before it made a step; raise slurm.time")
        return fruitless < MOST_FRUITLESS


def _log(text: str) -> None:
    with suppress(OSError):
        print(f"{time.strftime('%F %T')} {text}", flush=True)
