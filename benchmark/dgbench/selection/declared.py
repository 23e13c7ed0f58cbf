"""Tests a plan's declared comparisons on the results in a store."""

import math
from collections.abc import Sequence

import numpy as np

from dgbench.planning.plan import Plan
from dgbench.selection import selector
from dgbench.selection.criteria import load_criteria
from dgbench.selection.strata import in_strata
from dgbench.significance.difference import Difference, Floats
from dgbench.significance.looks import at_looks
from dgbench.store import Store


def declared_differences(
    plan: Plan, store: Store, classes: Sequence[type] = ()
) -> list[Difference]:
    """One for each of `plan.declared`. `classes` are the rules and metrics that have no file."""
    plan = plan.only(plan.compared_rows)
    criteria = load_criteria(plan, [plan.first_rule], plan.select_metric, classes)
    rows = selector.select(plan, criteria, selector.reader(store, criteria))

    def scores(label: str) -> Floats:
        return in_strata(plan.datasets, [_values(r) for r in rows if r.algorithm.label == label])

    return [
        at_looks(scores(each.rows[0]), scores(each.rows[1]), plan.looks, plan.among)
        for each in plan.declared
    ]


def _values(row: selector.Row) -> Floats:
    """Targets × trials. An outdated row decides nothing."""
    return np.array(
        [
            [each.value if each and not row.code_changes else math.nan for each in by_trial]
            for by_trial in row.selections.values()
        ]
    )
