"""`dgbench table`."""

from typing import TYPE_CHECKING, Any

import click

from dgbench.cli import options, query_options

if TYPE_CHECKING:
    from dgbench.store import Store

_SHOWN = ["declared", "scores", "summary", "differences", "choices", "cost", "confusion", "sites"]


@click.command()
@click.argument("sweeps", metavar="SWEEP...", nargs=-1, required=True)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["markdown", "latex", "html", "csv"], case_sensitive=False),
    default="markdown",
    show_default=True,
    help="CSV has one unrounded line for each trial.",
)
@click.option("--standalone", is_flag=True, help="A whole LaTeX document or HTML page.")
@click.option(
    "--show",
    multiple=True,
    type=click.Choice(_SHOWN, case_sensitive=False),
    help="Which tables. Repeatable. With sites, what to expect at a new site.  "
    "[default: declared, scores, and a summary of the datasets]",
)
@query_options.scope_and_measure
@click.option("--per-class", is_flag=True, help="Score each class.")
@click.option("--per-domain", is_flag=True, help="Score each of the domains held out together.")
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
@query_options.reported
@query_options.baseline
@query_options.detect
@query_options.order
@query_options.digits
@query_options.bold
@query_options.notes
@click.option("--caption", help="Your own. The usual one becomes the first note.")
@click.option("--label", metavar="KEY", help="For LaTeX's \\ref.")
@options.folders
def table(
    sweeps: tuple[str, ...],
    output_format: str,
    standalone: bool,
    show: tuple[str, ...],
    gains: tuple[tuple[str, str], ...],
    across: str | None,
    caption: str | None,
    label: str | None,
    store: "Store",
    data_dir: str | None,
    **query: Any,
) -> None:
    """Print a launched sweep's leaderboard, with the differences that are real marked.

    Rows of further sweeps are tested only if their trials are paired with those of the first.
    """
    from dgbench.workflow.scores import Query
    from dgbench.workflow.table import TableStyle, make_table

    style = TableStyle(
        format=output_format,
        show=show,
        gains=gains,
        across=across,
        standalone=standalone,
        caption=caption,
        label=label,
    )
    plan, *others = (options.launched_plan(name, store) for name in sweeps)
    with options.reporting() as reporter:
        text = make_table(plan, store, Query(**query, others=others), style, reporter)
    click.echo(text, nl=False)
