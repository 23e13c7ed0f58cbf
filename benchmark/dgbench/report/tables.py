"""Leaderboards: one table for each dataset and rule, as text cells that any format can render."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from dgbench.api.metric import Metric
from dgbench.planning.plan import Plan
from dgbench.report.criteria import Criteria
from dgbench.report.notes import Note, Relaunch, caption, notes
from dgbench.report.selection import Row
from dgbench.report.statistics import summarise

HOLE = "–"


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    body: Sequence[Sequence[str]]
    notes: Sequence[Note]


def leaderboards(
    plan: Plan, criteria: Criteria, rows: Sequence[Row], relaunch: Relaunch
) -> list[Table]:
    groups: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in rows:
        groups[row.dataset.label, row.rule].append(row)
    return [
        Table(
            caption=caption(plan, criteria, group),
            header=["Algorithm", *group[0].selections, "Avg"],
            body=[[row.algorithm.label, *_cells(row, criteria.metric)] for row in group],
            notes=notes(plan, criteria, group, relaunch),
        )
        for group in groups.values()
    ]


def format_score(value: float, metric: Metric) -> str:
    return f"{100 * value:.1f}" if metric.percent else f"{value:.3f}"


def _cells(row: Row, metric: Metric) -> list[str]:
    return [
        " ± ".join(format_score(v, metric) for v in (mean, error) if not math.isnan(v)) or HOLE
        for mean, error in summarise(row).to_numpy()
    ]
