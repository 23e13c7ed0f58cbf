"""Reports a sweep's status, and cancels a sweep. Neither needs torch or submitit."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from dgbench.launch.slurm import cluster
from dgbench.launch.slurm.cluster import Job, SlurmError
from dgbench.launch.slurm.queue import Queue, own_submission, read_queue, survey
from dgbench.launch.worker import STOP_GRACE_SECONDS
from dgbench.planning.plan import KeptKind, Plan, Run
from dgbench.planning.shared_updates import updates_key
from dgbench.store import Store
from dgbench.store.launches import Launch
from dgbench.store.lineage import is_stale
from dgbench.store.owed import Owed
from dgbench.store.results import Failure
from dgbench.store.run_claims import Activity
from dgbench.store.runs import FINISHED, DamagedFileError, Fault, State, UnreadableFileError

#: How many finished runs of each algorithm and dataset are read for their speed.
_TIMED_RUNS = 3


@dataclass(frozen=True, slots=True)
class RunStatus:
    run: Run
    state: State | Literal["running", "pending"]
    activity: Activity | None
    #: Why its result does not count, if it has one.
    fault: Fault | None = None
    #: The files for which it is trained again, although it has a result.
    lacking: tuple[KeptKind, ...] = ()


@dataclass
class Cause:
    """Runs whose errors are the same apart from numbers. `failure` is from the first run."""

    failure: Failure
    runs: list[Run] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Overview:
    states: Counter[str]
    running: list[RunStatus]
    #: The runs that are not done, although they have a result's file.
    faulty: list[RunStatus]
    #: How many runs are not done only because they lack kept files.
    lacking: int
    causes: list[Cause]
    #: Assumes that the number of running runs stays the same, and that patience ends none.
    #: None if there is no estimate yet.
    seconds_left: float | None
    queue: Queue
    jobs: list[Job]
    is_live: bool
    #: The live launches, or else the last one.
    launches: list[Launch]


def statuses(
    plan: Plan, store: Store, active: Mapping[str, Activity] | None = None, verify: bool = False
) -> Iterator[RunStatus]:
    """With `verify` it reads the kept files that are needed, as a launch does."""
    # Read claims before results, so a run that ends in between counts as ended, not as pending.
    if active is None:
        claims, queue = survey(store, [])
        active = queue.living(claims)
    ended, to_train = store.runs.states(), set[str]()
    owed = Owed(plan, store, verify)
    for run in plan.runs():
        activity, state = active.get(run.id), ended.get(run.id)
        fault = store.runs.fault(run.id) if state in FINISHED else None
        if lacking := owed.lacking(run) if state in FINISHED else ():
            state = "failed" if store.runs.failure(run.id) else None
        if state in FINISHED and is_stale(run, store, to_train):
            state = None
        if (fault or state not in FINISHED) and not plan.merged:
            to_train.add(run.id)
        if state and not fault:
            yield RunStatus(run, state, activity, lacking=lacking)
        else:
            yield RunStatus(run, "running" if activity else "pending", activity, fault, lacking)


def overview(plan: Plan, store: Store) -> Overview:
    launches = store.sweeps.launches(plan.origin.name)
    claims, queue = survey(store, launches)
    states: Counter[str] = Counter()
    running, failed, faulty, forecast = [], [], [], _Forecast(store)
    active, lacking = queue.living(claims), 0
    for status in statuses(plan, store, active):
        states[status.state] += 1
        lacking += bool(status.lacking)
        if active:
            forecast.add(status)
        if status.fault:
            faulty.append(status)
        if status.state == "running":
            running.append(status)
        elif status.state == "failed":
            failed.append(status.run)
    live = list(filter(queue.is_live, launches))
    # Runs that share a worker divide its time.
    workers = {each.activity.holder for each in running if each.activity}
    return Overview(
        states=states,
        running=running,
        faulty=faulty,
        lacking=lacking,
        causes=causes(failed, store),
        seconds_left=forecast.seconds_left(len(workers)),
        queue=queue,
        jobs=queue.jobs(launches),
        is_live=bool(live),
        launches=live or launches[-1:],
    )


def causes(failed: Iterable[Run], store: Store) -> list[Cause]:
    """Groups the failed runs by cause, with the most common cause first."""
    alike: dict[tuple[str, ...], Cause] = {}
    for run in failed:
        if failure := store.runs.failure(run.id):
            raised_at = re.findall(r'File ".*", line \d+', failure.traceback)[-1:]
            key = (re.sub(r"\d[\d.,]*", "#", failure.error), *raised_at)
            alike.setdefault(key, Cause(failure)).runs.append(run)
    return sorted(alike.values(), key=lambda cause: -len(cause.runs))


class _Forecast:
    """Estimates the time left, from the speed of running runs and of a few finished ones."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._steps_left: Counter[tuple[str, str]] = Counter()
        #: Seconds per step, by dataset and algorithm.
        self._step_seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
        self._longest_seconds_left = 0.0
        self._counted: set[Hashable] = set()

    def add(self, status: RunStatus) -> None:
        run, activity = status.run, status.activity
        if run.parents:  # it makes no steps, and takes about as long as one evaluation
            return
        kind = run.dataset.label, run.algorithm.label
        if status.state in ("running", "pending"):
            left = run.spec.steps - (activity.step if activity else 0)
            if (updates := updates_key(run)) not in self._counted:
                self._counted.add(updates)
                self._steps_left[kind] += left
            if activity and activity.step and activity.seconds:
                self._step_seconds[kind].append(pace := activity.seconds / activity.step)
                self._longest_seconds_left = max(self._longest_seconds_left, left * pace)
        elif status.state == "done" and len(self._step_seconds[kind]) < _TIMED_RUNS:
            with suppress(DamagedFileError, UnreadableFileError):
                result = self._store.runs.result(run.id, sums=())
                recorded = result.provenance if result else {}
                steps = recorded.get("last_step") or run.spec.steps
                self._step_seconds[kind].append(recorded.get("seconds", 0) / steps)

    def seconds_left(self, workers: int) -> float | None:
        step_seconds = {
            kind: sum(each) / len(each) for kind, each in self._step_seconds.items() if any(each)
        }
        if not (workers and step_seconds):
            return None
        total = 0.0
        for kind, steps in self._steps_left.items():
            # An algorithm that has not started gets the mean speed of the others on its dataset.
            similar = [pace for (data, _), pace in step_seconds.items() if data == kind[0]]
            similar = similar or list(step_seconds.values())
            total += steps * step_seconds.get(kind, sum(similar) / len(similar))
        return max(total / workers, self._longest_seconds_left)


def cancel(name: str, store: Store) -> tuple[int, int]:
    """Asks this sweep's launches to save and stop. Raises SlurmError.

    Returns the number of live launches before and after. It uses a stop file, and job names that
    are unique to each launch. So it works from any machine that sees the store, and cannot stop an
    unrelated process.
    """
    launches = store.sweeps.launches(name)
    queue = read_queue(launches)
    live = still_live = list(filter(queue.is_live, launches))
    problem = queue.problem if any(map(queue.cannot_tell, launches[-1:])) else None
    # Not only the live ones: a dead launcher's worker may still be starting.
    for launch in launches:
        with suppress(OSError):  # a full quota must not keep jobs from being cancelled
            launch.request_stop()
    deadline = time.monotonic() + STOP_GRACE_SECONDS + 15
    while still_live and time.monotonic() < deadline:
        for launch in still_live:  # repeated, because `--wait` may have submitted more jobs
            submission = own_submission(launch)
            if submission and not all(job.is_ending for job in queue.jobs([launch])):
                cluster.cancel(submission.job_name)
        time.sleep(1.0 if queue.by_launch else 0.1)
        queue = read_queue(still_live, queue.here)
        still_live = list(filter(queue.is_live, still_live))
    if problem:
        raise SlurmError(problem)
    return len(live), len(still_live)
