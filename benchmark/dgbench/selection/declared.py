"""Tests a plan's declared comparisons on its results."""

import math
from collections.abc import Sequence

import numpy as np

from dgbench.planning.plan import Plan
from dgbench.selection import selector
from dgbench.selection.criteria import Criteria
from dgbench.selection.selector import Row
from dgbench.selection.strata import in_strata
from dgbench.significance.difference import Difference, Floats
from dgbench.significance.looks import at_looks
from dgbench.store import Store


def compared_rows(plan: Plan, store: Store, criteria: Criteria) -> list[Row]:
    return selector.select(
        plan.only(plan.compared_rows), criteria, selector.reader(store, criteria)
    )


def declared_differences(plan: Plan, rows: Sequence[Row]) -> dict[tuple[str, str], Difference]:
    """For each declared pair, the first row's score minus the second's.

    Outdated rows count here, so that an edit does not send a stopped sweep on to all its trials.
    """
    scores = {
        label: in_strata(plan.datasets, [_values(r) for r in rows if r.algorithm.label == label])
        for label in plan.compared_rows
    }
    return {
        (first, second): at_looks(scores[first], scores[second], plan.looks, plan.among)
        for first, second in (each.rows for each in plan.declared)
    }


def _values(row: Row) -> Floats:
    """Targets × trials."""
    by_target = row.selections.values()
    return np.array([[each.value if each else math.nan for each in trials] for trials in by_target])
