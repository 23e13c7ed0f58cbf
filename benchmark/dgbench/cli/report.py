"""`dgbench report`."""

import shlex
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dgbench import names
from dgbench.cli import options, reading
from dgbench.cli.reading import PLOT_KINDS, Query, read_score_sets
from dgbench.errors import InputError
from dgbench.files import write_atomically

if TYPE_CHECKING:
    from dgbench.report.layout import Order
    from dgbench.store import Store

_NOT_REPEATED = ("store", "data_dir", "force")


@click.command()
@click.argument("name", metavar="SWEEP")
@click.option(
    "--out",
    "-o",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to write to. Files of other names in it are left alone.",
)
@click.option("--force", is_flag=True, help="Replace files that no earlier report wrote.")
@click.option(
    "--plot",
    "kinds",
    multiple=True,
    type=click.Choice([*PLOT_KINDS, "none"], case_sensitive=False),
    help="Only this plot. Repeatable.  [default: all]",
)
@reading.scope_options
@reading.baseline
@reading.detect
@reading.order
@reading.digits
@options.folders
def report(
    name: str,
    out: Path,
    force: bool,
    kinds: tuple[str, ...],
    baseline: str | None,
    detect: float | None,
    order: "Order | None",
    digits: int | None,
    store: "Store",
    data_dir: str | None,
    **query: Any,
) -> None:
    """Write a sweep's verdict, tables and plots as one HTML page, and print its path.

    The same goes beside it as markdown, LaTeX, CSV and PNG files.
    """
    from dgbench.cli import lookup
    from dgbench.report.document import folder, portable
    from dgbench.report.plots import charts
    from dgbench.selection import selector

    asked, kinds = Query(**query), kinds or PLOT_KINDS
    layout = reading.make_layout(asked, baseline, order, digits, detect)
    plan = lookup.launched_plan(name, store)
    score_sets = read_score_sets(
        plan,
        store,
        asked,
        to_compare=True,
        keep_scored_runs=any(kind in charts.NEEDING_SCORED_RUNS for kind in kinds),
        launch_command=partial(portable.launch_command, plan),
    )
    read = selector.reader(store, score_sets[0].measure.criteria)
    try:
        out.mkdir(parents=True, exist_ok=True)  # before the slow part
        _spare_others(out, folder.TEXTS, force)
        made = folder.files(score_sets, layout, read, kinds, _command(plan.origin.name))
        _spare_others(out, made, force)
        stale = [path for path in folder.pictures_in(out) if path not in made]
        for path, content in made.items():
            write_atomically(out / path, content)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from error
    if stale:
        options.warn(f"left from an earlier report, and not in this one: {names.listing(stale, 3)}")
    if any(row.gaps for score_set in score_sets for row in score_set.rows):
        options.warn("some runs are lacking, so the report has holes; its Coverage counts them")
    click.echo(out / folder.PAGE)


def _spare_others(out: Path, paths: Collection[str], force: bool) -> None:
    from dgbench.report.document.folder import not_ours

    if not force and (others := not_ours(out, paths)):
        raise InputError(
            f"{out} already has {names.listing(others)}, from no earlier report. Choose another "
            "folder, or add --force to overwrite"
        )


def _command(sweep: str) -> str:
    """This command as it was given, without the folders of this machine."""
    from dgbench.report.document.portable import short_path

    context, words = click.get_current_context(), ["dgbench", "report", sweep]
    for option in context.command.params:
        if isinstance(option, click.Option) and option.name not in (None, *_NOT_REPEATED):
            given = context.params[option.name]
            for value in given if option.multiple else [given] * (given is not None):
                words += [
                    option.opts[0],
                    short_path(value) if isinstance(value, Path) else str(value),
                ]
    return shlex.join(words)
