"""`dgbench import`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dgbench import names
from dgbench.cli import options

if TYPE_CHECKING:
    from dgbench.store import Store


@click.group("import")
def import_() -> None:
    """Bring in sweeps that another tool trained."""


@import_.command()
@click.argument(
    "folders",
    metavar="DIR...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
)
@click.option("--name", required=True, metavar="SWEEP", help="What to call the sweep.")
@click.option("--dataset", "datasets", multiple=True, help="Only this dataset. Repeatable.")
@click.option(
    "--allow-missing",
    is_flag=True,
    help="Where a run is lacking, choose among the finished candidates. Tables say so.",
)
@click.option(
    "--without-done",
    is_flag=True,
    help="Accept a run that has no done file, if its records reach the last step.",
)
@click.option(
    "--ignore",
    "ignored",
    multiple=True,
    metavar="KEY",
    help="A hyperparameter, or a flag of your own, that has no effect on training. Repeatable.",
)
@options.folders
def domainbed(
    folders: tuple[Path, ...],
    name: str,
    datasets: tuple[str, ...],
    allow_missing: bool,
    without_done: bool,
    ignored: tuple[str, ...],
    store: "Store",
    data_dir: str | None,
) -> None:
    """Import DomainBed's results, for `table`, `plot` and `report` to read.

    DIR is a sweep's output folder. It is only read, and nothing in it is unpickled.
    """
    from dgbench.workflow.importing import import_domainbed

    with options.reporting() as reporter:
        summary = import_domainbed(
            folders,
            name,
            store,
            datasets=datasets,
            ignored=ignored,
            allow_missing=allow_missing,
            without_done=without_done,
            reporter=reporter,
        )
    plan, total = summary.plan, sum(summary.counts.values(), Counter[str]())
    options.echo_grid(
        ["dataset", "algorithm", "runs", "lacking"],
        [[*row, n["imported"], n["lacking"] + n["excused"]] for row, n in summary.counts.items()],
    )
    click.echo(
        f"\nImported {names.count(total['imported'], 'run')} as {plan.origin.name}: "
        f"{names.count(plan.trials, 'trial')}, up to {names.count(plan.candidates, 'candidate')}. "
        f"Rules: {', '.join(plan.rules)}."
    )
