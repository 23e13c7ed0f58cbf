"""`dgbench sweep plan`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import click

from dgbench import names
from dgbench.cli import options

if TYPE_CHECKING:
    from dgbench.launch.status import RunStatus
    from dgbench.planning.plan import Plan
    from dgbench.store import Store


@click.command()
@click.argument("name", metavar="SWEEP")
@options.overrides
@options.on
@options.workers
@options.device
@click.option("--estimate", is_flag=True, help="Time a few steps here, to predict hours and disk.")
@options.text_or_json
@options.folders
def plan(
    name: str,
    overrides: tuple[str, ...],
    on: str,
    workers: int | None,
    device: str,
    estimate: bool,
    output_format: str,
    store: "Store",
    data_dir: str | None,
) -> None:
    """Show the runs that a launch would train. It changes nothing in the store."""
    from dgbench.cli import lookup
    from dgbench.launch.status import statuses

    if planned := lookup.imported_plan(name, store):
        if overrides or estimate or on == "slurm":
            lookup.refuse_imported(planned, "it cannot be launched or changed")
        options.tell(f"{name} was imported from {planned.imported_from}; no launch trains it.")
    else:
        from dgbench.planning.planner import make_plan

        planned = make_plan(lookup.origin_to_launch(name, overrides, data_dir, store), options.warn)
    jobs: list[str] = []
    if on == "slurm":
        from dgbench.cli import on_slurm

        jobs = on_slurm.describe(planned, store, device, workers)
    if output_format == "json":
        options.echo_json_array(map(_as_json, statuses(planned, store)))
    else:
        rest = "lacking" if planned.imported_from else "new"
        _echo_summary(planned.origin.name, statuses(planned, store), rest)
    for line in [*jobs, *(_estimate(planned, store, device, workers, on) if estimate else ())]:
        click.echo(line, err=output_format == "json")


def _estimate(
    plan: "Plan", store: "Store", device: str, workers: int | None, on: str
) -> Iterator[str]:
    from rich.filesize import decimal

    from dgbench.launch.estimate import estimate
    from dgbench.launch.local.executor import local_slots
    from dgbench.launch.preflight import fetch_weights
    from dgbench.launch.prepare import runs_to_train

    if not (runs := runs_to_train(plan, store, ())):
        return
    fetch_weights(plan)
    # A cluster's workers are not this machine's.
    slots = local_slots(device, 1 if on == "slurm" else workers, plan.threads, plan)[: len(runs)]
    cost = estimate(plan, runs, slots)
    staff = f"{names.count(len(slots), 'worker')} ({slots[0].device})"
    yield f"\nEstimate: {_duration(cost.seconds)} on this machine, with {staff}."
    dearest = sorted(cost.run_seconds.items(), key=lambda item: -item[1])[:3]
    shares = ", ".join(f"{a} on {d} {_duration(seconds)}" for (d, a), seconds in dearest)
    yield f"Workers' time: {_duration(sum(cost.run_seconds.values()))} in all; {shares}."
    yield (
        f"Disk: {decimal(cost.result_bytes)} of results, {decimal(cost.checkpoint_bytes)} of "
        f"checkpoints while it runs, and {decimal(cost.cache_bytes)} of cache."
    )
    if on == "slurm":
        yield "For a node's own speed, run this there: under srun, say."


def _duration(seconds: float) -> str:
    if seconds < 300:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def _as_json(status: "RunStatus") -> dict[str, object]:
    run = status.run
    return {
        "id": run.id,
        "algorithm": run.algorithm.label,
        "dataset": run.dataset.label,
        "trial": run.spec.trial,
        "candidate": run.candidate,
        "hparams": run.spec.hparams,
        "held_out": run.spec.held_out,
        "fold": run.spec.fold,
        "steps": run.spec.steps,
        "extra_for": run.extra_for,
        "state": status.state,
    }


def _echo_summary(name: str, runs: Iterable["RunStatus"], rest: str) -> None:
    """`rest` is the word for the runs that are not done."""
    from dgbench.store.runs import FINISHED

    groups: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    for status in runs:
        run = status.run
        serves = f"extra, for {', '.join(run.extra_for)}" if run.extra_for else "main"
        column = "done" if status.state in FINISHED else "new"
        groups[run.dataset.label, run.algorithm.label, serves][column] += 1
    options.echo_grid(
        ["dataset", "algorithm", "purpose", "runs", "done", rest],
        [[*group, each.total(), each["done"], each["new"]] for group, each in groups.items()],
    )
    total = sum(groups.values(), Counter[str]())
    split = f"{total['done']:,} done, {total['new']:,} {rest}"
    click.echo(f"\n{name}: {names.count(total.total(), 'run')}, {split}.")
