"""`dgbench table`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from dgbench.cli import options
from dgbench.cli.reading import Query, query_options, read_sheets, tell_notes

if TYPE_CHECKING:
    from dgbench.planning.plan import Plan
    from dgbench.store import Store


@click.command()
@click.argument("name", metavar="SWEEP")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["markdown", "latex", "csv"], case_sensitive=False),
    default="markdown",
    show_default=True,
    help="CSV has one unrounded line for each trial.",
)
@query_options
@click.option("--per-class", is_flag=True, help="Score each class.")
@click.option(
    "--by",
    metavar="HPARAM",
    help="A column for each value of this hyperparameter. It is analysis, and not selection.",
)
@click.option(
    "--gain",
    "gains",
    nargs=2,
    multiple=True,
    metavar="ALGORITHM BASELINE",
    help="Add a row with the relative gain of one over the other. Repeatable.",
)
@options.folders
def table(
    name: str,
    output_format: str,
    gains: tuple[tuple[str, str], ...],
    store: "Store",
    data_dir: str | None,
    **query: Any,
) -> None:
    """Print a launched sweep's leaderboard."""
    from dgbench.cli import lookup

    if gains and output_format == "csv":
        raise click.UsageError("--gain compares means, and a CSV has a line for each trial")
    echo_tables(lookup.launched_plan(name, store), store, output_format, Query(**query), gains)


def echo_tables(
    plan: "Plan",
    store: "Store",
    output_format: str = "markdown",
    query: Query | None = None,
    gains: Sequence[tuple[str, str]] = (),
) -> None:
    from dgbench.report import formats, statistics, tables

    sheets = read_sheets(plan, store, query or Query())
    if output_format == "csv":
        click.echo(formats.csv(statistics.long_form(sheets)), nl=False)
        tell_notes(sheets)
    else:
        render = formats.latex if output_format == "latex" else formats.markdown
        click.echo(render(tables.leaderboards(sheets, gains)), nl=False)
