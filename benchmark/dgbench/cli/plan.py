"""`dgbench sweep plan`."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from dgbench import names
from dgbench.cli import options

if TYPE_CHECKING:
    from dgbench.launch.status import RunStatus
    from dgbench.store import Store


@click.command()
@click.argument("name", metavar="SWEEP")
@options.overrides
@options.on
@options.workers
@options.device
@options.text_or_json
@options.folders
def plan(
    name: str,
    overrides: tuple[str, ...],
    on: str,
    workers: int | None,
    device: str,
    output_format: str,
    store: "Store",
    data_dir: str | None,
) -> None:
    """Show the runs that a launch would train. It changes nothing in the store."""
    from dgbench.cli import lookup
    from dgbench.launch.status import statuses

    if planned := lookup.imported_plan(name, store):
        if overrides or on == "slurm":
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
    for line in jobs:
        click.echo(line, err=output_format == "json")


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
