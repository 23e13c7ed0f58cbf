"""`dgbench plot`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dgbench.cli import options, reading
from dgbench.cli.reading import Query, query_options, read_score_sets, tell_notes
from dgbench.errors import InputError

if TYPE_CHECKING:
    from dgbench.planning.plan import Plan
    from dgbench.report.layout import Order
    from dgbench.store import Store


@click.command()
@click.argument("name", metavar="SWEEP")
@click.option(
    "--kind",
    type=click.Choice(reading.PLOT_KINDS, case_sensitive=False),
    help="What to draw.  [default: differences]",
)
@click.option("--by", metavar="HPARAM", help="Draw the target score against this hyperparameter.")
@click.option("--log", metavar="NAME", help="Draw the curves of a logged value, such as loss.")
@click.option(
    "--out",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .png, .pdf or .svg file.  [default: SWEEP-KIND.png or SWEEP-HPARAM.png]",
)
@query_options
@reading.baseline
@reading.order
@options.folders
def plot(
    name: str,
    kind: str | None,
    log: str | None,
    out: Path | None,
    baseline: str | None,
    order: "Order | None",
    store: "Store",
    data_dir: str | None,
    **query: Any,
) -> None:
    """Draw a plot of a launched sweep, and print the file's path.

    \b
    differences  from the baseline, with their intervals
    heatmap      each algorithm's score on each target
    curves       validation and target scores as training goes on
    validation   the rule's score against the target's: can the rule work?
    candidates   the expected target score for each size of search

    Plots show the target's scores, so they are analysis: never choose a setting from one.
    With --by and --rule-score, each rule's own score is drawn too.
    """
    from dgbench.cli import lookup
    from dgbench.report.plots import charts, figures
    from dgbench.selection import selector

    asked = Query(**query)
    if out and out.suffix[1:].casefold() not in figures.FORMATS:
        raise InputError(f"--out {out}: the name should end in .{', .'.join(figures.FORMATS)}")
    if asked.by and (kind or log or baseline or order):
        raise click.UsageError("--by cannot be combined with --kind, --log, --baseline or --order")
    if not (asked.by or asked.is_compared):
        raise click.UsageError("--classes, --probe and --rule-score need --by")
    if log and kind not in (None, "curves"):
        raise click.UsageError("--log is for --kind curves")
    kind = kind or ("curves" if log else "differences")
    plan = lookup.launched_plan(name, store)
    out = out or Path(f"{plan.origin.name}-{asked.by or log or kind}.png".replace("/", "-"))
    if asked.by:
        _sensitivity(plan, store, asked, out)
    else:
        keep = kind in charts.NEEDING_SCORED_RUNS
        score_sets = read_score_sets(plan, store, asked, to_compare=True, keep_scored_runs=keep)
        layout = reading.make_layout(asked, baseline, order)
        read = selector.reader(store, score_sets[0].measure.criteria)
        blocks = charts.blocks(kind, score_sets, layout, read, log)
        figures.save(lambda: figures.stack(blocks), out)
        tell_notes(score_sets)
    click.echo(out)


def _sensitivity(plan: "Plan", store: "Store", asked: Query, out: Path) -> None:
    from dgbench.report.plots import sensitivity

    score_sets, rule_scores = read_score_sets(plan, store, replace(asked, rule_score=False)), []
    if asked.rule_score:
        rule_scores = read_score_sets(
            plan, store, replace(asked, metric=None, classes=(), probe=False)
        )
    sensitivity.save(score_sets, out, rule_scores)
    tell_notes(score_sets)
