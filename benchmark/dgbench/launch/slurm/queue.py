"""Finds which jobs of the given launches are in the queue, and so which workers must be dead."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dgbench import names
from dgbench.launch.slurm import cluster
from dgbench.launch.slurm.cluster import Job, SlurmError
from dgbench.store import Store
from dgbench.store.launches import Launch, Submission
from dgbench.store.lease import Holder
from dgbench.store.run_claims import Activity


@dataclass(frozen=True)
class Queue:
    """A snapshot of the queue.

    Read it after the leases. Otherwise a job that started in between would seem dead.
    """

    #: By launch, then job id. A launch has no entry if SLURM could not be asked about it.
    by_launch: Mapping[str, Mapping[str, Job]] = field(default_factory=dict)
    #: Why SLURM could not be asked about some launches.
    problem: str | None = None
    #: The name of the cluster that was asked, if any was.
    here: str | None = None

    def jobs(self, launches: Iterable[Launch]) -> list[Job]:
        return [job for each in launches for job in self.by_launch.get(each.key, {}).values()]

    def job_of(self, holder: Holder) -> Job | None:
        return self.by_launch.get(holder.launch, {}).get(holder.job)

    def shows_dead(self, holder: Holder) -> bool:
        if not holder.job or holder.launch not in self.by_launch:
            return False
        job = self.job_of(holder)
        return job is None or job.is_waiting

    def living(self, active: Mapping[str, Activity]) -> dict[str, Activity]:
        return {id_: each for id_, each in active.items() if not self.shows_dead(each.holder)}

    def is_live(self, launch: Launch) -> bool:
        return bool(self.jobs([launch])) or not all(map(self.shows_dead, launch.holders()))

    def cannot_tell(self, launch: Launch) -> bool:
        """True if the launch may have queued jobs that cannot be seen from here."""
        return launch.key not in self.by_launch and own_submission(launch) is not None


def read_queue(launches: Iterable[Launch], here: str | None = None) -> Queue:
    """Calls squeue once, or not at all if every launch is local. `here` is this cluster's name."""
    submitted = {each.key: found for each in launches if (found := own_submission(each))}
    if not submitted:
        return Queue()
    try:
        here = cluster.describe().name if here is None else here
        ours = {each.job_name: key for key, each in submitted.items() if each.cluster == here}
        jobs = cluster.jobs_named(ours) if ours else []
    except SlurmError as error:
        return Queue(problem=str(error))
    by_launch: dict[str, dict[str, Job]] = {key: {} for key in ours.values()}
    for job in jobs:
        if job.name in ours:
            by_launch[ours[job.name]][job.id] = job
    others = ", ".join(sorted({each.cluster for each in submitted.values()} - {here}))
    problem = f"this is the cluster {here}, and not {others}" if others else None
    return Queue(by_launch, problem, here)


def survey(
    store: Store, launches: Iterable[Launch], here: str | None = None
) -> tuple[dict[str, Activity], Queue]:
    """The claims that look alive, and the queue for these launches and those with claims."""
    active = store.claims.active()
    holding = [store.sweeps.launch_of(a.holder) for a in active.values() if a.holder.job]
    return active, read_queue({each.key: each for each in (*launches, *holding)}.values(), here)


def free_dead_claims(store: Store, active: Mapping[str, Activity], queue: Queue) -> None:
    """Frees the claims of dead jobs. From another node, they seem alive until they expire."""
    store.claims.expire_if(queue.shows_dead, active)


def own_submission(launch: Launch) -> Submission | None:
    """None for a local launch, and for a copy of a SLURM launch's folder."""
    submission = launch.submission()
    with contextlib.suppress(OSError):
        if submission and Path(submission.folder).samefile(launch.folder):
            return submission
    return None


def in_words(jobs: Iterable[Job]) -> str:
    jobs = list(jobs)
    states = Counter("pending" if job.is_waiting else job.state.lower() for job in jobs)
    reasons = ", ".join(f"{number} {why}" for why, number in pending_reasons(jobs).items())
    parts = [
        f"{number:,} {state}" + (f" ({reasons})" if state == "pending" and reasons else "")
        for state, number in sorted(states.items(), reverse=True)
    ]
    return ", ".join(parts) or "none"


def holds_in_words(jobs: Iterable[Job]) -> str:
    held = [job.id for job in jobs if job.is_held]
    return f"held jobs wait for `scontrol release`: {names.listing(held, 5)}" if held else ""


def pending_reasons(jobs: Iterable[Job]) -> dict[str, int]:
    reasons = Counter(job.reason for job in jobs if job.is_waiting and job.reason != "None")
    return dict(reasons.most_common())
