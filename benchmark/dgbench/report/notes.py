"""What a table must say about itself: its protocol, its holes, and any row's advantage."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dgbench import names
from dgbench.planning.plan import AlgorithmPlan, Plan
from dgbench.report.criteria import Criteria
from dgbench.report.selection import Row

_MOST_RUNS_NAMED = 5

#: Gives the command that launches the sweep again, with more arguments.
Relaunch = Callable[[Sequence[str]], str]


@dataclass(frozen=True)
class Note:
    text: str
    command: str | None = None


def caption(plan: Plan, criteria: Criteria, rows: Sequence[Row]) -> str:
    dataset, rule = rows[0].dataset, rows[0].rule
    metric = criteria.metric_name + (" (%)" if criteria.metric.percent else "")
    where = "all of the held-out target" if plan.score_target == "whole" else "the held-out target"
    direction = "" if criteria.metric.higher_is_better else " (lower is better)"
    spread = "mean ± standard error over " if plan.trials > 1 else ""
    across = " across trials" if plan.select == "across-trials" else ""
    oracle = " (ORACLE: it selects with target data)" if criteria.rules[rule].oracle else ""
    return (
        f"{dataset.label}: {metric} on {where}{direction}, {spread}"
        f"{names.count(plan.trials, 'trial')}. Rule: {rule}{oracle}, by {plan.select_metric}"
        f"{across}. Backbone: {dataset.backbone.name}; {names.count(dataset.steps, 'step')}; "
        f"{names.count(plan.candidates, 'candidate')} per trial."
    )


def notes(plan: Plan, rows: Sequence[Row], relaunch: Relaunch) -> list[Note]:
    """For the rows of one dataset and rule."""
    return [
        *_protocol(rows),
        *_budgets(plan, rows),
        *_divergence(rows),
        *_sources(rows, relaunch),
        *_holes(plan, rows, relaunch),
    ]


def _protocol(rows: Sequence[Row]) -> list[Note]:
    dataset = rows[0].dataset
    found = []
    component = dataset.components[0]
    described = [
        f"{key} = {json.dumps(value, ensure_ascii=False)}"
        for key, value in component.options.items()
    ]
    if component.name != dataset.label:
        described.insert(0, component.name)
    if described:
        found.append(Note(f"Data: {', '.join(described)}."))
    if any(len(target.domains) > 1 for target in dataset.targets[0]):
        found.append(Note("Domains that are held out together are scored as one pooled set."))
    return found


def _budgets(plan: Plan, rows: Sequence[Row]) -> list[Note]:
    tried = {row.algorithm.label: _distinct_settings(row.algorithm) for row in rows}
    amounts = set(tried.values())
    if amounts == {f"{plan.candidates:,}"}:
        return []
    if len(amounts) == 1:
        return [Note(f"Distinct settings per trial, in every row: {amounts.pop()}.")]
    each = ", ".join(f"{label} {amount}" for label, amount in tried.items())
    return [Note(f"Unequal budgets. Distinct settings per trial: {each}.")]


def _distinct_settings(algorithm: AlgorithmPlan) -> str:
    """Grids multiply the candidates, and fixed values can make candidates coincide."""
    counts = [len({tuple(s.items()) for s in settings}) for settings in algorithm.settings]
    low, high = min(counts), max(counts)
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def _divergence(rows: Sequence[Row]) -> list[Note]:
    found = []
    if counts := [f"{row.algorithm.label} {len(row.diverged):,}" for row in rows if row.diverged]:
        text = f"Diverged runs, whose earlier checkpoints still compete: {', '.join(counts)}."
        found.append(Note(text))
    for row in rows:
        if row.barren:
            cells = f"{row.algorithm.label} on {names.listing(row.barren)}"
            cause = "in some trial no checkpoint could be selected, or the metric is undefined"
            found.append(Note(f"No score for {cells}: {cause}."))
    return found


def _sources(rows: Sequence[Row], relaunch: Relaunch) -> list[Note]:
    found = []
    for row in rows:
        label, versions = row.algorithm.label, len(row.source_hashes)
        if row.source_hashes - {row.algorithm.source_hash}:
            problem = (
                f"mixes runs from {versions} versions of its source"
                if versions > 1
                else "was trained with another version of its source than the last launch's"
            )
            found.append(Note(f"{label} {problem}. To retrain it:", relaunch(["--rerun", label])))
    return found


def _holes(plan: Plan, rows: Sequence[Row], relaunch: Relaunch) -> list[Note]:
    found = []
    for row in rows:
        if row.gaps:
            counts = Counter(gap for _, gap in row.gaps.values())
            summary = ", ".join(names.count(n, f"{gap} run") for gap, n in counts.items())
            runs = [f"{run} ({gap})" for run, gap in list(row.gaps.values())[:_MOST_RUNS_NAMED]]
            rest = "; ..." if len(row.gaps) > len(runs) else "."
            found.append(Note(f"{row.algorithm.label} has {summary}: {'; '.join(runs)}{rest}"))
    if found:
        more = []
        if rows[0].rule not in plan.rules:
            more = ["--set", f"rules={json.dumps([*plan.rules, rows[0].rule])}"]
        found.append(Note("Cells that lack a run are left empty. To add them:", relaunch(more)))
    return found
