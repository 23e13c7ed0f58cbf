"""Following a launched sweep, and cancelling it."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from dgbench import names
from dgbench.errors import LaunchError
from dgbench.importing.run_source import source_of
from dgbench.launch import status as launches
from dgbench.launch.outcome import out_of_room
from dgbench.launch.slurm.cluster import SlurmError
from dgbench.launch.slurm.queue import holds_in_words, in_words, pending_reasons
from dgbench.planning.plan import Plan
from dgbench.store import Store
from dgbench.workflow import lookup
from dgbench.workflow.commands import command, relaunch_command

_MOST_LISTED = 20
_LOCAL_WATCH_SECONDS, _CLUSTER_WATCH_SECONDS = 2.0, 15.0


@dataclass(frozen=True)
class Status:
    plan: Plan
    store: Store
    now: launches.Overview

    def as_dict(self) -> dict[str, Any]:
        now = self.now
        jobs = dict(Counter(job.state.lower() for job in now.jobs))
        return self._counts() | {
            "diverged": now.states["diverged"],
            "total": now.states.total(),
            "seconds_left": None if now.seconds_left is None else round(now.seconds_left),
            "jobs": None if now.queue.problem else jobs,
            "pending_reasons": pending_reasons(now.jobs),
            "failures": [
                {"error": cause.failure.error, "runs": [run.id for run in cause.runs]}
                for cause in now.causes
            ],
        }

    def as_text(self) -> str:
        tool = source_of(self.plan).tool
        return "\n".join(self._import_lines(tool) if tool else self._launch_lines())

    def _counts(self) -> dict[str, int]:
        states = self.now.states
        counts = {state: states[state] for state in ("done", "running", "pending", "failed")}
        return counts | {"done": states["done"] + states["diverged"]}

    def _launch_lines(self) -> Iterator[str]:
        now, plan, store = self.now, self.plan, self.store
        counts, diverged = self._counts(), now.states["diverged"]
        summary = ", ".join(f"{number:,} {state}" for state, number in counts.items())
        summary += f" ({diverged:,} of those done diverged)" if diverged else ""
        yield f"{plan.origin.name}: {names.count(now.states.total(), 'run')}: {summary}"
        unfinished = counts["pending"] + counts["running"] + counts["failed"]
        if now.jobs:
            yield f"Jobs: {in_words(now.jobs)}"
        if held := holds_in_words(now.jobs):
            yield f"Note: {held}"
        if (problem := now.queue.problem) and unfinished:
            yield f"The queue cannot be read, so a dead job may show for minutes: {problem}"
        if now.seconds_left is not None:
            left = timedelta(seconds=round(now.seconds_left))
            bound = "at most about" if plan.has_patience else "about"
            yield f"Time left: {bound} {left}, with {counts['running']:,} running at a time"
        if now.lacking:
            runs = names.count(now.lacking, "finished run")
            yield f"Not counted as done, for lack of kept files: {runs}. Tables still use them."
        yield from self._running()
        yield from self._faults()
        yield from self._failures()
        if counts["failed"]:
            yield f"Tracebacks: {command('sweep logs', plan.origin.name, store)}"
        for launch in now.launches if unfinished else []:
            notes = [out_of_room(store)] if launch.ran_out_of_room() else launch.notes()
            yield from (f"Note: {note}" for note in notes[:_MOST_LISTED])
        if counts["pending"] + counts["failed"] and not (now.is_live or now.queue.problem):
            yield f"No launch is running. To go on: {relaunch_command(plan, store)}"

    def _import_lines(self, tool: str) -> Iterator[str]:
        counts = self._counts()
        yield (
            f"{self.plan.origin.name}, imported from {tool}: "
            f"{names.count(self.now.states.total(), 'run')}: {counts['done']:,} done, "
            f"{counts['pending']:,} missing, {counts['failed']:,} failed"
        )
        yield from self._faults()
        yield from self._failures()
        if counts["pending"] + counts["failed"]:
            again = relaunch_command(self.plan, self.store)
            yield f"Finish them in {tool}, and import again: {again}"

    def _running(self) -> Iterator[str]:
        running = self.now.running
        for each in running[:_MOST_LISTED]:
            assert each.activity
            holder, step = each.activity.holder, each.activity.step
            steps = f"{'at most ' * bool(each.run.spec.patience)}{each.run.spec.steps:,}"
            line = f"  {each.run}: step {step:,} of {steps}, on {holder.host}"
            job = self.now.queue.job_of(holder)
            yield f"{line}, job {job.id} ({job.time_left} to its limit)" if job else line
        if len(running) > _MOST_LISTED:
            yield f"  and {len(running) - _MOST_LISTED:,} more"

    def _faults(self) -> Iterator[str]:
        faulty = self.now.faulty
        for each in faulty[:_MOST_LISTED]:
            yield f"  {each.run}: its result is {each.fault}, and does not count"
        if len(faulty) > _MOST_LISTED:
            yield f"  and {len(faulty) - _MOST_LISTED:,} more"

    def _failures(self) -> Iterator[str]:
        causes = self.now.causes
        for cause in causes[:_MOST_LISTED]:
            algorithms = names.listing(dict.fromkeys(run.algorithm.label for run in cause.runs), 5)
            runs = names.count(len(cause.runs), "run")
            yield f"{runs} of {algorithms} failed: {cause.failure.error}"
        if len(causes) > _MOST_LISTED:
            yield f"and {names.count(len(causes) - _MOST_LISTED, 'other cause')}"


def sweep_status(plan: Plan, store: Store) -> Status:
    return Status(plan, store, launches.overview(plan, store))


def watch_sweep(plan: Plan, store: Store) -> Iterator[Status]:
    """Yields the status again and again, until nothing runs or is queued."""
    while True:
        began = time.monotonic()
        yield (status := sweep_status(plan, store))
        now = status.now
        waits_for_slurm = now.queue.problem and now.states["pending"]
        if not (now.is_live or now.running or waits_for_slurm):
            return
        pause = _CLUSTER_WATCH_SECONDS if now.jobs or now.queue.problem else _LOCAL_WATCH_SECONDS
        time.sleep(max(pause, 4 * (time.monotonic() - began)))
        plan = lookup.launched_plan(plan.origin.name, store)


def cancel_sweep(plan: Plan, store: Store) -> bool:
    """Has its workers save and stop. False if nothing was running. Raises LaunchError."""
    try:
        live, still_live = launches.cancel(plan.origin.name, store)
    except SlurmError as error:
        raise LaunchError(
            f"SLURM could not cancel the jobs: {error}\nThey were asked to stop through the store: "
            "those that run will save and end, and those that wait will end as they start"
        ) from error
    if still_live:
        raise LaunchError(
            "some processes were asked to stop and have not; they may be suspended, or on a "
            "machine that is down"
        )
    return bool(live)
