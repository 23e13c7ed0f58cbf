"""`dgbench report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dgbench.cli import options, query_options

if TYPE_CHECKING:
    from dgbench.report.document.examples import Detail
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
    type=click.Choice([*query_options.PLOT_KINDS, "sites", "none"], case_sensitive=False),
    help="Only this plot. Repeatable.  [default: all]",
)
@click.option(
    "--examples",
    type=click.Choice(["auto", "all", "rows", "counts", "none"], case_sensitive=False),
    default="auto",
    help="What to show of the examples on which two algorithms differ: file names and pictures "
    "too (all), row numbers and classes (rows), or only how many.  "
    "[default: all for a built-in benchmark, else rows]",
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
    examples: "Detail",
    store: "Store",
    data_dir: str | None,
    **query: Any,
) -> None:
    """Write a sweep's verdict, tables and plots as one HTML page, and print its path.

    For your own data, it opens with what to expect at a new site.

    The same goes beside it as markdown, LaTeX, CSV and PNG files. Rows of further sweeps are tested
    only if their trials are paired with those of the first.
    """
    from dgbench.workflow.report import write_report
    from dgbench.workflow.scores import Query

    plan, *others = (options.launched_plan(name, store) for name in sweeps)
    plan, asked = plan.with_data_dir(data_dir), Query(**query, others=others)
    with options.reporting() as reporter:
        page = write_report(plan, store, asked, out, kinds, force, reporter, examples)
    click.echo(page)
