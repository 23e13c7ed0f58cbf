"""What `table`, `plot` and `report` share: their options, and reading the scores."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dgbench.cli import options
from dgbench.errors import InputError

if TYPE_CHECKING:
    from dgbench.planning.plan import Plan
    from dgbench.report.layout import Layout, Order, Table
    from dgbench.report.scores.notes import Note, Relaunch
    from dgbench.report.scores.score_sets import ScoreSet
    from dgbench.store import Store

PLOT_KINDS = ("differences", "heatmap", "curves", "validation", "candidates")


@dataclass(frozen=True, kw_only=True)
class Query:
    rules: Sequence[str] = ()
    metric: str | None = None
    datasets: Sequence[str] = ()
    targets: Sequence[str] = ()
    classes: Sequence[str] = ()
    per_class: bool = False
    probe: bool = False
    by: str | None = None
    plugin_files: Sequence[Path] = ()
    algorithms: Sequence[str] = ()
    rule_score: bool = False
    trials: int | None = None
    candidates: int | None = None

    @property
    def is_compared(self) -> bool:
        """Whether it gives one score for each algorithm, which can be tested and ranked."""
        return not (self.by or self.classes or self.per_class or self.probe or self.rule_score)


_SCOPE_OPTIONS = [
    click.option("--rule", "rules", multiple=True, help="Repeatable.  [default: the sweep's]"),
    click.option("--metric", help="What to report.  [default: accuracy]"),
    click.option("--dataset", "datasets", multiple=True, help="Only this dataset. Repeatable."),
    click.option("--target", "targets", multiple=True, help="Only this target. Repeatable."),
    click.option(
        "--algorithm", "algorithms", multiple=True, help="Only this algorithm. Repeatable."
    ),
    click.option("--trials", type=click.IntRange(1), metavar="N", help="Only the first N trials."),
    click.option(
        "--candidates", type=click.IntRange(1), metavar="K", help="Only the first K candidates."
    ),
    options.plugin_files,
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
order = click.option(
    "--order",
    type=click.Choice(["sweep", "given", "score", "name"], case_sensitive=False),
    help="Of the algorithms. 'given' follows the --algorithm flags.  [default: sweep]",
)
digits = click.option(
    "--digits",
    type=click.IntRange(0, 10),
    help="Decimal places.  [default: 1 for percentages, else 3]",
)
detect = click.option(
    "--detect",
    type=click.FloatRange(1e-9),
    metavar="DIFFERENCE",
    callback=_finite,
    help="Say how many trials it takes to detect this, in the table's units.  "
    "[default: 1 for percentages, else 0.01]",
)


def scope_options(command: Any) -> Any:
    for option in reversed(_SCOPE_OPTIONS):
        command = option(command)
    return command


def query_options(command: Any) -> Any:
    for option in reversed(_MEASURE_OPTIONS):
        command = option(command)
    return scope_options(command)


def make_layout(
    query: Query,
    baseline: str | None,
    order: "Order | None",
    digits: int | None = None,
    detect: float | None = None,
) -> "Layout":
    from dgbench.report.layout import Layout

    if order == "given" and not query.algorithms:
        raise click.UsageError("--order given follows the --algorithm flags, and there are none")
    return Layout(
        baseline=baseline,
        order=order or "sweep",
        given=query.algorithms,
        digits=digits,
        detect=detect,
    )


def read_score_sets(
    plan: "Plan",
    store: "Store",
    query: Query,
    *,
    to_compare: bool = False,
    keep_scored_runs: bool = False,
    launch_command: "Relaunch | None" = None,
) -> list["ScoreSet"]:
    """`to_compare` reads the algorithms that the query leaves out too: the tests cover them."""
    from dgbench.api.metric import HISTOGRAM_SUMS
    from dgbench.cli import lookup
    from dgbench.report.scores import axis, measures, score_sets
    from dgbench.selection import scope, selector
    from dgbench.selection.criteria import load_criteria, refuse_without_counts

    def relaunch(arguments: Sequence[str]) -> str:
        if launch_command:
            return launch_command(arguments)
        if query.plugin_files:  # a rule from one of them needs it at launch too
            files = [*plan.plugin_files, *map(str, query.plugin_files)]
            arguments = [*arguments, "--set", f"plugins={json.dumps(files, ensure_ascii=False)}"]
        return lookup.relaunch_command(plan, store, arguments)

    if query.probe and (query.metric or query.classes or query.per_class):
        raise click.UsageError("--probe takes the place of --metric, --classes and --per-class")
    if query.rule_score and (query.probe or query.metric or query.classes or query.per_class):
        raise click.UsageError(
            "--rule-score takes the place of --probe, --metric, --classes and --per-class"
        )
    if query.classes and query.per_class:
        raise click.UsageError("give either --classes or --per-class")
    if query.probe:
        refuse_without_counts(plan, "--probe")
    if query.classes or query.per_class:
        refuse_without_counts(plan, "a score by class")
    if query.probe and not all(dataset.probe_steps for dataset in plan.datasets):
        raise InputError(
            f"{plan.origin.name} was launched without the probe. Weights are not kept, so adding "
            f"it trains every run again: {relaunch(['--set', 'probe=true'])}"
        )
    whole = scope.beginning(plan, query.trials, query.candidates)
    plan = scope.narrowed(whole, query.datasets, query.targets, query.algorithms)
    criteria = load_criteria(plan, query.rules, query.metric or "accuracy", query.plugin_files)
    lacking = [dataset.label for dataset in plan.datasets if not dataset.score_histograms]
    if lacking and criteria.needs.intersection(HISTOGRAM_SUMS):
        raise InputError(
            f"{criteria.metric_name} needs score histograms, which the runs on {lacking[0]} did "
            "not store. Adding them trains those again: "
            + relaunch(["--set", "score_histograms=true"])
        )
    by = None if query.by is None else axis.find_hparam(query.by, plan)
    read = selector.reader(store, criteria)
    measure = measures.Measure(plan, criteria)
    if query.probe:
        measure = measures.ProbeMeasure(plan, criteria)
    elif query.rule_score:
        measure = measures.RuleScoreMeasure(plan, criteria)
    elif query.classes or query.per_class:
        measure = measures.ClassMeasure(plan, criteria, read, query.classes)
    omitted = scope.omitted(whole, plan) if to_compare else None
    return score_sets.make_score_sets(measure, read, relaunch, by, omitted, keep_scored_runs)


def tell_notes(score_sets: Sequence["ScoreSet"]) -> None:
    """For output that has no room for them."""
    for score_set in score_sets:
        _tell(score_set.caption(), score_set.notes)


def tell_tables(tables: Sequence["Table"]) -> None:
    """Their captions and notes alone."""
    for table in tables:
        _tell(table.caption, table.notes)


def _tell(caption: str, notes: Sequence["Note"]) -> None:
    options.tell(caption)
    for note in notes:
        options.tell(f"  {note.text} {note.command or ''}".rstrip())
