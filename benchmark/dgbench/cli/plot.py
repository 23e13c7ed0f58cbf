"""`dgbench plot`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dgbench.cli import options, query_options

if TYPE_CHECKING:
    from dgbench.store import Store


@click.command()
@click.argument("name", metavar="SWEEP")
@click.option(
    "--kind",
    type=click.Choice(query_options.PLOT_KINDS, case_sensitive=False),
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
@query_options.scope_and_measure
@query_options.baseline
@query_options.order
@options.folders
def plot(
    name: str,
    kind: str | None,
    log: str | None,
    out: Path | None,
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
    confusion    which classes are taken for which or, in regression,
                 predicted against true; from kept predictions

    Plots show the target's scores, so they are analysis: never choose a setting from one.
    With --by and --rule-score, each rule's own score is drawn too.
    """
    from dgbench.workflow.plot import check_file_name, make_plot
    from dgbench.workflow.scores import Query

    if out:
        check_file_name(out)
    plan = options.launched_plan(name, store)
    with options.reporting() as reporter:
        made = make_plot(plan, store, Query(**query), kind, log, reporter)
    made.save(out := out or made.default_file)
    click.echo(out)
