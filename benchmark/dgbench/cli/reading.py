"""What `table` and `plot` share: the options that say which scores to read, and reading them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dgbench.cli import options
from dgbench.errors import InputError

if TYPE_CHECKING:
    from dgbench.planning.plan import Plan
    from dgbench.report.sheets import Sheet
    from dgbench.store import Store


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


_QUERY_OPTIONS = [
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
    click.option(
        "--classes",
        multiple=True,
        metavar="[NAME=]A,B,C",
        help="Score this set of classes. A-C is a range. Repeatable.",
    ),
    click.option("--probe", is_flag=True, help="Report the invariance probe, and not a metric."),
    click.option("--rule-score", is_flag=True, help="Report the score that each rule selects by."),
    options.plugin_files,
]


def query_options(command: Any) -> Any:
    for option in reversed(_QUERY_OPTIONS):
        command = option(command)
    return command


def read_sheets(plan: "Plan", store: "Store", query: Query) -> list["Sheet"]:
    from dgbench.api.metric import HISTOGRAM_SUMS
    from dgbench.cli import lookup
    from dgbench.report import axis, measures, scope, selection, sheets
    from dgbench.report.criteria import load_criteria

    def relaunch(arguments: Sequence[str]) -> str:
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
    if query.probe and not all(dataset.probe_steps for dataset in plan.datasets):
        raise InputError(
            f"{plan.origin.name} was launched without the probe. Weights are not kept, so adding "
            f"it trains every run again: {relaunch(['--set', 'probe=true'])}"
        )
    plan = scope.beginning(plan, query.trials, query.candidates)
    plan = scope.narrowed(plan, query.datasets, query.targets, query.algorithms)
    criteria = load_criteria(plan, query.rules, query.metric or "accuracy", query.plugin_files)
    lacking = [dataset.label for dataset in plan.datasets if not dataset.score_histograms]
    if lacking and criteria.needs.intersection(HISTOGRAM_SUMS):
        raise InputError(
            f"{criteria.metric_name} needs score histograms, which the runs on {lacking[0]} did "
            "not store. Adding them trains those again: "
            + relaunch(["--set", "score_histograms=true"])
        )
    by = None if query.by is None else axis.find_hparam(query.by, plan)
    read = selection.reader(store, criteria)
    measure = measures.Measure(plan, criteria)
    if query.probe:
        measure = measures.ProbeMeasure(plan, criteria)
    elif query.rule_score:
        measure = measures.RuleScoreMeasure(plan, criteria)
    elif query.classes or query.per_class:
        measure = measures.ClassMeasure(plan, criteria, read, query.classes)
    return sheets.make_sheets(measure, read, relaunch, by)


def tell_notes(sheets: Sequence["Sheet"]) -> None:
    """For output that has no room for them."""
    for sheet in sheets:
        options.tell(sheet.caption())
        for note in sheet.notes:
            options.tell(f"  {note.text} {note.command or ''}".rstrip())
