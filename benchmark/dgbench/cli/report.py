"""`dgbench report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dgbench.cli import options, query_options

if TYPE_CHECKING:
    from dgbench.store import Store


@click.command()
@click.argument("sweeps", metavar="SWEEP...", nargs=-1, required=True)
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
    type=click.Choice([*query_options.PLOT_KINDS, "none"], case_sensitive=False),
    help="Only this plot. Repeatable.  [default: all]",
)
@query_options.scope
@query_options.reported
@query_options.baseline
@query_options.detect
@query_options.order
@query_options.digits
@query_options.bold
@query_options.notes
@options.folders
def report(
    sweeps: tuple[str, ...],
    out: Path,
    force: bool,
    kinds: tuple[str, ...],
    store: "Store",
    data_dir: str | None,
    **query: Any,
) -> None:
    """Write a sweep's verdict, tables and plots as one HTML page, and print its path.

    The same goes beside it as markdown, LaTeX, CSV and PNG files. Rows of further sweeps are tested
    only if their trials are paired with those of the first.
    """
    from dgbench.workflow.report import write_report
    from dgbench.workflow.scores import Query

    plan, *others = (options.launched_plan(name, store) for name in sweeps)
    with options.reporting() as reporter:
        page = write_report(plan, store, Query(**query, others=others), out, kinds, force, reporter)
    click.echo(page)
