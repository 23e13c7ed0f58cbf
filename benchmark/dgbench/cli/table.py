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
@click.option(
    "--across",
    type=click.Choice(["algorithms", "rules"], case_sensitive=False),
    help="Put these side by side, with a row for each dataset and target.",
)
@options.folders
def table(
    name: str,
    output_format: str,
    gains: tuple[tuple[str, str], ...],
    across: str | None,
    store: "Store",
    data_dir: str | None,
    **query: Any,
) -> None:
    """Print a launched sweep's leaderboard."""
    from dgbench.cli import lookup

    if gains and output_format == "csv":
        raise click.UsageError("--gain compares means, and a CSV has a line for each trial")
    divided = query["by"] or query["per_class"] or query["probe"] or query["classes"]
    if across and (divided or gains or output_format == "csv"):
        raise click.UsageError(
            "--across cannot be combined with --by, --classes, --per-class, --probe, --gain or CSV"
        )
    plan = lookup.launched_plan(name, store)
    echo_tables(plan, store, output_format, Query(**query), gains, across)


def echo_tables(
    plan: "Plan",
    store: "Store",
    output_format: str = "markdown",
    query: Query | None = None,
    gains: Sequence[tuple[str, str]] = (),
    across: str | None = None,
) -> None:
    from dgbench.report import formats, side_by_side, statistics, tables

    sheets = read_sheets(plan, store, query or Query())
    if output_format == "csv":
        click.echo(formats.csv(statistics.long_form(sheets)), nl=False)
        tell_notes(sheets)
        return
    if across == "algorithms":
        laid_out = side_by_side.across_algorithms(sheets)
    elif across == "rules":
        laid_out = side_by_side.across_rules(sheets)
    else:
        laid_out = tables.leaderboards(sheets, gains)
    render = formats.latex if output_format == "latex" else formats.markdown
    click.echo(render(laid_out), nl=False)
