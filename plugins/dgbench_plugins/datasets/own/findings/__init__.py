"""What `data describe` finds in a table's columns."""

from collections.abc import Iterator

import numpy as np

import dgbench as dg
from dgbench_plugins.datasets.own.findings import giveaways, ids, site_values
from dgbench_plugins.datasets.own.findings.read_table import ReadTable, Values
from dgbench_plugins.datasets.own.findings.stand_ins import remedy, stand_in_findings, stand_ins
from dgbench_plugins.datasets.own.findings.units import Units

__all__ = ["ReadTable", "column_findings"]

_LEAST_ROWS = 20
#: By kind: the words before the columns, whether it is serious, and the advice.
_KINDS = {
    "other-units": (
        "Columns that seem to be in other units in some domains",
        True,
        "If so, convert them. If not, the shift is real.",
    ),
    "other-codes": (
        "Columns that seem to be in other codes in one domain",
        True,
        "If so, write them the same way.",
    ),
    "one-class-columns": (
        "Columns whose gaps tell the class",
        True,
        giveaways.IF_UNKNOWN,
    ),
    "constant-measurements": ("Measurements that have a single value in some domains", True, ""),
    "constant-columns": ("Columns that have a single value in some domains", False, ""),
    "sparse-columns": ("Inputs that have hardly any value in some domains", False, ""),
    "numbered-codes": (
        "Columns that are named like codes, and read as amounts",
        False,
        "If their order means nothing, list them in `categorical`.",
    ),
}


def column_findings(table: ReadTable) -> Iterator[dg.Finding]:
    if len(table.y) < _LEAST_ROWS:
        return
    survey = _Survey(table)
    if table.is_regression:
        survey.check_numbers(Values(table.classes[0], table.y.astype(np.float32)))
    for column in table.inputs():
        survey.check_input(column)
    for name, is_empty in table.texts.items():
        survey.check_gaps(Values(name, np.where(is_empty, np.float32("nan"), np.float32(0))))
    yield from survey.findings()


class _Survey:
    """Goes through the columns once, and gathers what it sees by kind."""

    def __init__(self, table: ReadTable) -> None:
        self._table = table
        self._named: dict[str, list[str]] = {kind: [] for kind in _KINDS}
        self._ids: list[ids.Id] = []
        self._units = Units(table.domains)
        self._stand_ins: dict[str, dict[float, int]] = {}
        self._placeholders: dict[str, list[str]] = {}

    def check_input(self, column: Values) -> None:
        table = self._table
        if found := ids.as_id(column, table):
            self._ids.append(found)
            if found.sign < ids.Sign.LIKENESS:
                return
        if constant := site_values.constant(column, table):
            self._note(
                f"constant-{'measurements' if constant.placeholder else 'columns'}", constant.text
            )
            if constant.placeholder:
                self._placeholders[column.name] = [constant.placeholder]
        self._note("sparse-columns", site_values.nearly_empty(column, table))
        self._note("other-codes", site_values.other_codes(column, table))
        if ids.is_numbered_code(column, table):
            self._note("numbered-codes", column.name)
        elif column.levels is None:
            column = self.check_numbers(column)
        self.check_gaps(column)

    def check_gaps(self, column: Values) -> None:
        self._note("one-class-columns", giveaways.one_class_gaps(column, self._table))

    def check_numbers(self, column: Values) -> Values:
        """Returns the column without the numbers that stand for a missing value."""
        if marks := stand_ins(column):
            self._stand_ins[column.name] = marks
            is_marked = np.isin(column.rows, np.array(list(marks), np.float32))
            column = column._replace(rows=np.where(is_marked, np.nan, column.rows))
        self._units.look_at(column.name, self._table.by_domain(column.rows))
        return column

    def findings(self) -> Iterator[dg.Finding]:
        table, units = self._table, self._table.groups
        if group := ids.best_group(self._ids) if units is None else None:
            units = table.x[:, list(table.levels).index(group.column)]
        yield from ids.id_findings(self._ids, group)
        yield from giveaways.giveaways(table, units, [group.column] if group else [])
        yield from stand_in_findings(self._stand_ins)
        self._named["other-units"] += self._units.found()
        for kind, (opening, is_serious, advice) in _KINDS.items():
            if kind == "constant-measurements":
                advice = f"If it means no value, set {remedy(self._placeholders)}"
            if named := self._named[kind]:
                yield dg.Finding(kind, f"{opening}: {dg.listing(named, 8)}.", is_serious, advice)

    def _note(self, kind: str, text: str | None) -> None:
        if text:
            self._named[kind].append(text)
