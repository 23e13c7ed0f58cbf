"""`dgbench sweep status`."""

import json
import time
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING

import click

from dgbench import names
from dgbench.cli import options

if TYPE_CHECKING:
    from dgbench.launch.status import Overview
    from dgbench.planning.plan import Plan
    from dgbench.store import Store

_MOST_LISTED = 20
_LOCAL_WATCH_SECONDS, _CLUSTER_WATCH_SECONDS = 2.0, 15.0


@click.command()
@click.argument("name", metavar="SWEEP")
@click.option("--watch", is_flag=True, help="Keep it up to date, until nothing runs or is queued.")
@options.text_or_json
@options.folders
def status(
    name: str, watch: bool, output_format: str, store: "Store", data_dir: str | None
) -> None:
    """Show the runs that are done, running, pending and failed, and the jobs behind them."""
    from dgbench.cli import lookup
    from dgbench.launch.status import overview

    launched, shown = lookup.launched_plan(name, store), None
    while True:
        began = time.monotonic()
        now = overview(launched, store)
        if output_format == "json":
            text = json.dumps(_as_json(now), indent=None if watch else 2)
        else:
            text = "\n".join(_lines(now, launched, store))
        if text != shown:
            if watch and output_format == "text":
                click.clear()
            click.echo(shown := text)
        waits_for_slurm = now.queue.problem and now.states["pending"]
        if not (watch and (now.is_live or now.running or waits_for_slurm)):
            return
        pause = _CLUSTER_WATCH_SECONDS if now.jobs or now.queue.problem else _LOCAL_WATCH_SECONDS
        time.sleep(max(pause, 4 * (time.monotonic() - began)))
        launched = lookup.launched_plan(launched.origin.name, store)


def _counts(now: "Overview") -> dict[str, int]:
    counts = {state: now.states[state] for state in ("done", "running", "pending", "failed")}
    counts["done"] += now.states["diverged"]
    return counts


def _as_json(now: "Overview") -> dict[str, object]:
    from dgbench.launch.slurm.queue import pending_reasons

    return _counts(now) | {
        "diverged": now.states["diverged"],
        "total": now.states.total(),
        "seconds_left": None if now.seconds_left is None else round(now.seconds_left),
        "jobs": None if now.queue.problem else Counter(job.state.lower() for job in now.jobs),
        "pending_reasons": pending_reasons(now.jobs),
        "failures": [
            {"error": cause.failure.error, "runs": [run.id for run in cause.runs]}
            for cause in now.causes
        ],
    }


def _lines(now: "Overview", plan: "Plan", store: "Store") -> Iterator[str]:
    from dgbench.cli import lookup
    from dgbench.launch.outcome import out_of_room
    from dgbench.launch.slurm.queue import holds_in_words, in_words

    if plan.imported_from:
        yield from _imported(now, plan, store)
        return
    counts, diverged = _counts(now), now.states["diverged"]
    summary = ", ".join(f"{number:,} {state}" for state, number in counts.items())
    summary += f" ({diverged:,} of those done diverged)" if diverged else ""
    yield f"{plan.origin.name}: {names.count(now.states.total(), 'run')}: {summary}"
    unfinished = counts["pending"] + counts["running"] + counts["failed"]
    if now.jobs:
        yield f"Jobs: {in_words(now.jobs)}"
    if held := holds_in_words(now.jobs):
        yield f"Note: {held}"
    if now.queue.problem and unfinished:
        yield f"The queue cannot be read, so a dead job may show for minutes: {now.queue.problem}"
    if now.seconds_left is not None:
        left = timedelta(seconds=round(now.seconds_left))
        yield f"Time left: about {left}, with {counts['running']:,} running at a time"
    yield from _running(now)
    yield from _failures(now)
    if counts["failed"]:
        yield f"Tracebacks: {lookup.command('sweep logs', plan.origin.name, store)}"
    for launch in now.launches if unfinished else []:
        notes = [out_of_room(store)] if launch.ran_out_of_room() else launch.notes()
        yield from (f"Note: {note}" for note in notes[:_MOST_LISTED])
    if counts["pending"] + counts["failed"] and not (now.is_live or now.queue.problem):
        yield f"No launch is running. To go on: {lookup.relaunch_command(plan, store)}"


def _imported(now: "Overview", plan: "Plan", store: "Store") -> Iterator[str]:
    from dgbench.cli import lookup

    counts = _counts(now)
    yield (
        f"{plan.origin.name}, imported from {plan.imported_from}: "
        f"{names.count(now.states.total(), 'run')}: {counts['done']:,} done, "
        f"{counts['pending']:,} missing, {counts['failed']:,} failed"
    )
    yield from _failures(now)
    if counts["pending"] + counts["failed"]:
        again = lookup.relaunch_command(plan, store)
        yield f"Finish them in {plan.imported_from}, and import again: {again}"


def _running(now: "Overview") -> Iterator[str]:
    for each in now.running[:_MOST_LISTED]:
        assert each.activity
        holder, step = each.activity.holder, each.activity.step
        line = f"  {each.run}: step {step:,} of {each.run.spec.steps:,}, on {holder.host}"
        job = now.queue.job_of(holder)
        yield f"{line}, job {job.id} ({job.time_left} to its limit)" if job else line
    if len(now.running) > _MOST_LISTED:
        yield f"  and {len(now.running) - _MOST_LISTED:,} more"


def _failures(now: "Overview") -> Iterator[str]:
    for cause in now.causes[:_MOST_LISTED]:
        algorithms = names.listing(dict.fromkeys(run.algorithm.label for run in cause.runs), 5)
        runs = names.count(len(cause.runs), "run")
        yield f"{runs} of {algorithms} failed: {cause.failure.error}"
    if len(now.causes) > _MOST_LISTED:
        yield f"and {names.count(len(now.causes) - _MOST_LISTED, 'other cause')}"
