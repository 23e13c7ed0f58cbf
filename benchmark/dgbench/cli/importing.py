"""`dgbench import`."""

import os
import shlex
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dgbench import names
from dgbench.cli import options
from dgbench.errors import InputError

if TYPE_CHECKING:
    from dgbench.importing.domainbed import Summary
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
    from dgbench.cli import lookup
    from dgbench.importing.domainbed import Request, import_sweep
    from dgbench.planning.plan import Origin

    lookup.check_new_name(name)
    ignored = tuple(key.lstrip("-") for key in ignored)
    words = [
        *(os.fsencode(folder.absolute()).decode(errors="replace") for folder in folders),
        f"--name={name}",
        *(f"--dataset={dataset}" for dataset in datasets),
        *(f"--ignore={key}" for key in ignored),
        *["--allow-missing"] * allow_missing,
        *["--without-done"] * without_done,
    ]
    request = Request(
        folders=folders,
        origin=Origin(name=name, text=f"dgbench import domainbed {shlex.join(words)}"),
        datasets=datasets,
        ignored=ignored,
        allow_missing=allow_missing,
        needs_done=not without_done,
    )
    try:
        summary = import_sweep(request, store, _track)
    except OSError as error:
        place = error.filename or store.root
        raise InputError(f"cannot import: {place}: {error.strerror}") from error
    _echo_summary(summary, allow_missing)
    options.tell(f"To see it: {lookup.command('table', name, store)}")


def _track(items: Iterable[Any], doing: str) -> Iterable[Any]:
    hidden = not sys.stderr.isatty()
    with click.progressbar(items, label=doing, file=sys.stderr, hidden=hidden) as tracked:
        yield from tracked


def _echo_summary(summary: "Summary", allow_missing: bool) -> None:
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
    for line in summary.tally.lines():
        options.warn(line)
    if total["lacking"]:
        excuse = "--allow-missing chooses among the finished candidates, and "
        options.warn(
            f"the sweep lacks {names.count(total['lacking'], 'run')}, and cells that need one "
            "stay empty. Finish them and import again. Or else "
            f"{'' if allow_missing else excuse}`table --trials N` reads only the first N trials"
        )
    if summary.earlier:
        options.warn(
            f"the earlier import named {plan.origin.name} had runs that this one lacks, so it is "
            f"kept as {summary.earlier}"
        )
