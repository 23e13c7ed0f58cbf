"""The options that `table`, `plot` and `report` share. Each is a field of a `Query`."""

import math
from typing import Any

import click

from dgbench.cli import options

PLOT_KINDS = ("differences", "heatmap", "curves", "validation", "candidates", "confusion")

_SCOPE_OPTIONS = [
    click.option("--rule", "rules", multiple=True, help="Repeatable.  [default: the sweep's]"),
    click.option(
        "--metric",
        help="What to report.  [default: the sweep's select_metric; in a CSV, accuracy or rmse]",
    ),
]
_RUN_OPTIONS = [
    click.option("--dataset", "datasets", multiple=True, help="Only this dataset. Repeatable."),
    click.option("--target", "targets", multiple=True, help="Only this target. Repeatable."),
    click.option(
        "--algorithm", "algorithms", multiple=True, help="Only this algorithm. Repeatable."
    ),
    click.option("--trials", type=click.IntRange(1), metavar="N", help="Only the first N trials."),
    click.option(
        "--candidates", type=click.IntRange(1), metavar="K", help="Only the first K candidates."
    ),
    options.plugins,
]
_MEASURE_OPTIONS = [
    click.option(
        "--classes",
        multiple=True,
        metavar="[NAME=]A,B,C",
        help="Score this set of classes. A-C is a range. Repeatable.",
    ),
    click.option("--probe", is_flag=True, help="Report the invariance probe, and not a metric."),
    click.option("--rule-score", is_flag=True, help="Report the score that each rule selects by."),
]


def _finite(context: click.Context, parameter: click.Parameter, value: float | None) -> Any:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter("give a finite number")
    return value


baseline = click.option(
    "--baseline", metavar="ALGORITHM", help="What to compare the others with.  [default: ERM]"
)
reported = click.option(
    "--reported",
    multiple=True,
    metavar="TABLE",
    help="Add published rows, which are never tested: domainbed-2020, refinements, or a CSV file. "
    "Repeatable.",
)
order = click.option(
    "--order",
    type=click.Choice(["sweep", "given", "score", "name"], case_sensitive=False),
    help="Of the algorithms. 'given' follows the --algorithm flags.  [default: sweep]",
)
digits = click.option(
    "--digits",
    type=click.IntRange(0, 10),
    help="Decimal places.  [default: 1 for percentages, 4 digits in a label's units, else 3]",
)
bold = click.option(
    "--bold",
    type=click.Choice(["best", "unbeaten"], case_sensitive=False),
    help="The best mean, or every row that no other is shown to beat.  [default: best]",
)
notes = click.option(
    "--notes",
    type=click.Choice(["few", "all"], case_sensitive=False),
    help="'all' adds those on the method and the settings.  [default: few]",
)
detect = click.option(
    "--detect",
    type=click.FloatRange(1e-9),
    metavar="DIFFERENCE",
    callback=_finite,
    help="Say how many trials it takes to detect this, in the table's units.  "
    "[default: 1 for percentages, about 1% of a score in a label's units, else 0.01]",
)


def runs(command: Any) -> Any:
    for option in reversed(_RUN_OPTIONS):
        command = option(command)
    return command


def scope(command: Any) -> Any:
    command = runs(command)
    for option in reversed(_SCOPE_OPTIONS):
        command = option(command)
    return command


def scope_and_measure(command: Any) -> Any:
    for option in reversed(_MEASURE_OPTIONS):
        command = option(command)
    return scope(command)
