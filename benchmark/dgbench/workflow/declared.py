"""Reading the results of declared comparisons, for tables, plots and reports."""

import math
from collections.abc import Sequence
from dataclasses import replace

from dgbench.caller import flags
from dgbench.errors import InputError
from dgbench.planning.plan import Plan
from dgbench.report.scores.declared import DeclaredTests
from dgbench.report.scores.measures import Measure
from dgbench.report.scores.score_sets import ScoreSet
from dgbench.selection import scope
from dgbench.selection.criteria import load_criteria
from dgbench.selection.declared import compared_rows, declared_differences
from dgbench.significance.difference import Difference
from dgbench.store import Store
from dgbench.workflow.scores import Query


def read_declared(plan: Plan, store: Store, query: Query) -> list[DeclaredTests]:
    """Those of each of the query's sweeps. Of its other choices, only `trials` applies."""
    if query.datasets or query.targets or query.candidates:
        narrowing = flags("dataset", "target", "candidates")
        raise InputError(f"a declared comparison is about the whole sweep; leave out {narrowing}")
    if not (plans := [each for each in query.sweeps(plan) if each.declared]):
        example = 'compare = [["Mine", "ERM"]]'
        raise InputError(f"{plan.origin.name} declares no comparison, as in {example}")
    return [_tests(each, store, query) for each in plans]


def with_declared(
    score_sets: Sequence[ScoreSet], plan: Plan, store: Store, query: Query
) -> list[ScoreSet]:
    """Adds the comparisons that are about these scores, and not about a part or other ones."""
    found = [
        replace(_tests(each, store, query), labels=_labels(each, score_sets))
        for each in query.sweeps(plan)
        if each.declared and _is_about(each, score_sets, query)
    ]
    return [replace(each, declared=found) for each in score_sets]


def _is_about(plan: Plan, score_sets: Sequence[ScoreSet], query: Query) -> bool:
    shown = {
        (each.dataset, target)
        for each in score_sets
        if each.is_compared
        and (each.rule, each.measure.name) == (plan.first_rule, plan.select_metric)
        for target in each.targets
    }
    declared = {(each.label, target.label) for each in plan.datasets for target in each.targets[0]}
    return declared <= shown and (query.candidates or plan.candidates) >= plan.candidates


def _labels(plan: Plan, score_sets: Sequence[ScoreSet]) -> dict[str, str]:
    targets = {each.label: {target.label for target in each.targets[0]} for each in plan.datasets}
    own = [each for each in score_sets if each.dataset in targets]
    if any(set(each.targets) != targets[each.dataset] for each in own):
        return {}
    found = {}
    for row in plan.compared_rows:
        label, *others = {each.joint.label(plan.origin.name, row) for each in own}
        if label and not others:
            found[row] = label
    return found


def _tests(plan: Plan, store: Store, query: Query) -> DeclaredTests:
    plan = scope.beginning(plan, min(plan.trials, query.trials or plan.trials), None)
    criteria = load_criteria(plan, [plan.first_rule], plan.select_metric, query.plugins)
    rows = compared_rows(plan, store, criteria)
    outdated = frozenset(row.algorithm.label for row in rows if row.code_changes)
    differences = {
        pair: Difference(math.nan) if outdated.intersection(pair) else difference
        for pair, difference in declared_differences(plan, rows).items()
    }
    scores = (
        [each.value for by_trial in row.selections.values() for each in by_trial if each]
        for row in rows
    )
    measure = Measure(plan, criteria).on(plan.datasets[0], scores)
    return DeclaredTests(measure, differences, outdated)
