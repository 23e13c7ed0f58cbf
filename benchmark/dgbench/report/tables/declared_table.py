"""The declared comparisons, which come before a sweep's other tables."""

import math
from collections.abc import Sequence

import pandas as pd

from dgbench import names
from dgbench.report.layout import Layout, Table
from dgbench.report.scores.declared import DeclaredTests
from dgbench.report.scores.notes import Note, rule_phrase
from dgbench.report.statistics import declared_verdicts
from dgbench.report.tables.differences import cells_of_test, header_of_test

COLUMNS = [
    *("sweep", "algorithm", "baseline", "rule", "metric", "verdict"),
    *("trials", "difference", "low", "high", "p", "declared_at", "trials_seen", "resized_after"),
]


def declared_table(tests: DeclaredTests, layout: Layout) -> Table:
    plan, measure, units = tests.plan, tests.measure, layout.units(tests.measure)
    wanted, body = layout.difference_to_plan_for(units), []
    for declared in plan.declared:
        difference = tests.differences[declared.rows]
        mean = units.signed(difference.mean if difference.trials else math.nan)
        body.append(
            [
                " − ".join(declared.rows),
                declared_verdicts.cell(tests, declared),
                mean,
                *cells_of_test(difference, units, wanted),
                str(difference.trials),
            ]
        )
    caption = (
        f"Declared in {plan.origin.name}: {measure.subject(plan.datasets[0])}, averaged over the "
        f"targets of {names.listing((each.label for each in plan.datasets), 8)}. "
        f"Rule: {rule_phrase(plan, measure.criteria, plan.first_rule)}."
    )
    header = ["Comparison", "Verdict", "Difference", *header_of_test(units, wanted), "Trials"]
    notes = [*map(Note, declared_verdicts.notes(tests))]
    notes.append(Note(declared_verdicts.method(tests), is_routine=True))
    return Table(caption, header, body, notes, name_columns=2)


def declared_frame(every: Sequence[DeclaredTests]) -> pd.DataFrame:
    """Not rounded. The last two columns are 0 unless a verdict is labelled late or resized."""
    lines = [
        (
            *(tests.plan.origin.name, *declared.rows, tests.plan.first_rule, tests.measure.name),
            *(declared_verdicts.outcome(tests, declared), each.trials),
            *(each.mean if each.trials else math.nan, each.low, each.high, each.p),
            *(declared.at, declared.trials_seen, declared.resized_after),
        )
        for tests in every
        for declared, each in zip(tests.plan.declared, tests.differences.values(), strict=True)
    ]
    return pd.DataFrame(lines, columns=COLUMNS)
