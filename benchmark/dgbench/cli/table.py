"""`dgbench table`."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from dgbench.cli import options, reading
from dgbench.cli.reading import Query, query_options, read_score_sets, tell_notes

if TYPE_CHECKING:
    from dgbench.planning.plan import Plan
    from dgbench.report.layout import Layout, Order
    from dgbench.store import Store

_ONE_SCORE = "--by, --classes, --per-class, --probe, --rule-score or --across"


@click.command()
@click.argument("name", metavar="SWEEP")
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
    type=click.Choice(["scores", "summary", "differences", "choices", "cost"], False),
    help="Which tables. Repeatable.  [default: scores, and the summary of several datasets]",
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
@reading.baseline
@reading.detect
@reading.order
@reading.digits
@click.option("--caption", help="Your own. The usual one becomes the first note.")
@click.option("--label", metavar="KEY", help="For LaTeX's \\ref.")
@options.folders
def table(
    name: str,
    output_format: str,
    standalone: bool,
    show: tuple[str, ...],
    gains: tuple[tuple[str, str], ...],
    across: str | None,
    baseline: str | None,
    detect: float | None,
    order: "Order | None",
    digits: int | None,
    caption: str | None,
    label: str | None,
    store: "Store",
    data_dir: str | None,
    **query: Any,
) -> None:
    """Print a launched sweep's leaderboard, with the differences that are real marked."""
    from dgbench.cli import lookup

    asked, is_csv = Query(**query), output_format == "csv"
    divided = asked.by or asked.per_class or asked.probe or asked.classes
    untested = across or not asked.is_compared
    mistakes = {
        "--gain compares means, and a CSV has a line for each trial": gains and is_csv,
        "--gain adds a row to --show scores": gains and show and "scores" not in show,
        "--across cannot be combined with --by, --classes, --per-class, --probe, --gain or CSV": (
            across and (divided or gains or is_csv)
        ),
        f"--show, --baseline, --detect and --order score cannot be combined with {_ONE_SCORE}": (
            untested and (set(show) - {"scores"} or baseline or detect or order == "score")
        ),
        "a CSV holds either --show scores or --show differences": (
            is_csv and set(show) not in (set(), {"scores"}, {"differences"})
        ),
        "a CSV is unrounded and has no caption": is_csv and (caption or digits is not None),
        "--standalone needs --format latex or html": (
            standalone and output_format not in ("latex", "html")
        ),
        "--label needs --format latex": label and output_format != "latex",
        "--label takes letters, digits and : . _ -": (
            label and not re.fullmatch(r"[\w:.-]+", label, re.ASCII)
        ),
    }
    for message, is_made in mistakes.items():
        if is_made:
            raise click.UsageError(message)
    layout = reading.make_layout(asked, baseline, order, digits, detect)
    plan = lookup.launched_plan(name, store)
    echo_tables(
        plan, store, output_format, asked, gains, across, layout, show, standalone, caption, label
    )


def echo_tables(
    plan: "Plan",
    store: "Store",
    output_format: str = "markdown",
    query: Query | None = None,
    gains: Sequence[tuple[str, str]] = (),
    across: str | None = None,
    layout: "Layout | None" = None,
    show: Sequence[str] = (),
    standalone: bool = False,
    caption: str | None = None,
    label: str | None = None,
) -> None:
    from dgbench.report.layout import Layout
    from dgbench.report.statistics import means
    from dgbench.report.tables import contents, differences, formats, side_by_side

    query, layout = query or Query(), layout or Layout()
    if output_format == "csv" and "differences" not in show:
        score_sets = read_score_sets(plan, store, query)
        click.echo(formats.csv(means.long_form(score_sets)), nl=False)
        tell_notes(score_sets)
        return
    score_sets = read_score_sets(plan, store, query, to_compare=not across)
    if output_format == "csv":
        every = differences.having_baseline(contents.all_standings(score_sets, layout))
        click.echo(formats.csv(differences.difference_frame(every)), nl=False)
        reading.tell_tables(list(map(differences.difference_table, every)))
        return
    if across == "algorithms":
        laid_out = side_by_side.across_algorithms(score_sets, layout)
    elif across == "rules":
        laid_out = side_by_side.across_rules(score_sets, layout)
    else:
        laid_out = contents.tables(score_sets, layout, show, gains)
    laid_out = [each.captioned(caption) for each in laid_out]
    if output_format == "latex":
        text = formats.latex(laid_out, standalone, label)
    elif output_format == "html":
        text = formats.html(laid_out, plan.origin.name if standalone else None)
    else:
        text = formats.markdown(laid_out)
    click.echo(text, nl=False)
