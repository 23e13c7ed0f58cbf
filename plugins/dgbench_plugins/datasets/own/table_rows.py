"""Which rows of a table have a label and a domain, and what to say of the others."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

import dgbench as dg
from dgbench_plugins.datasets.own.columns import Columns, Measured
from dgbench_plugins.datasets.own.labels import listed_labels
from dgbench_plugins.datasets.own.several_files import SeveralFiles
from dgbench_plugins.datasets.own.table_files import Cells
from dgbench_plugins.datasets.own.table_options import TableOptions
from dgbench_plugins.datasets.own.words import Words, gaps

_BY_COLUMN = "give marks for each column, as in missing = { COLUMN = [%s] }"
_TOTAL = re.compile(r"(?i)\s*((grand )?totals?|sum(me)?|gesamt|average|mean|[合总][计計])\W*")
#: With fewer labels, one may be the sum of the others by chance.
_FEWEST_SUMMED = 5


class LabelledRows:
    def __init__(
        self,
        label: Words | Measured,
        domain: Words,
        options: TableOptions,
        cells: Cells,
        columns: Columns,
    ) -> None:
        self._options, self._cells, self._lines = options, cells, columns.lines
        self._label = label if isinstance(label, Words) else label.others
        is_unlabelled = self._lacks_class(label) if isinstance(label, Words) else label.is_missing
        is_nowhere = domain.is_among([""])
        # A row with neither is a footnote, a total or a row of units.
        is_blank = self._label.is_among([""]) | (isinstance(label, Measured) and label.is_text)
        is_data = ~(is_blank & is_nowhere)
        self._totals = [] if options.domain else _totals(cells, columns)
        is_data[self._totals] = False
        usual = gaps(()) if isinstance(label, Words) else label.usual_gaps
        marked = (name for name in self._label.levels if name.lower() not in usual)
        #: The rows whose label is missing only by a mark that was given for all columns at once.
        self._is_marked = is_unlabelled & self._label.is_among(marked)
        self._is_marked &= isinstance(options.missing, list)
        if options.unlabelled != "drop":
            self._refuse("label", self._label, is_data & is_unlabelled)
            self._refuse("domain", domain, is_data & is_nowhere)
        self.kept = np.flatnonzero(is_data & ~(is_unlabelled | is_nowhere))
        if isinstance(label, Words) and len(np.unique(label.codes[self.kept])) < 2:
            self._refuse("label", label, self._is_marked)
        self.left_out = len(is_data) - len(self.kept) - len(self._totals)

    def findings(self) -> Iterator[dg.Finding]:
        if self._totals:
            text = f"Rows of totals are left out: {dg.listing(map(self._place, self._totals), 5)}."
            yield dg.Finding("totals", text)
        if self._is_marked.any():
            marks = self._label.take(np.flatnonzero(self._is_marked)).levels
            text = (
                f"`missing` applies to the label too, and so leaves out "
                f"{dg.count(self._is_marked.sum(), 'row')} labelled {dg.listing(marks, 5)}. To say "
                f"where it is meant, {_BY_COLUMN % _typed(marks)}."
            )
            yield dg.Finding("marked-labels", text, serious=True)

    def check_groups(self, group: Words) -> None:
        marks = self._options.missing_in_role(self._options.group or "")
        for row in self.kept[group.with_gaps_empty(marks).is_among([""])[self.kept]][:1]:
            value = group.levels[group.codes[row]]
            is_marked = isinstance(self._options.missing, list) and value.lower() not in gaps(())
            advice = f". If {value} is a group, {_BY_COLUMN % _typed([value])}" * is_marked
            raise dg.InputError(f"the group is lacking on {self._place(row)}{advice}")

    def _lacks_class(self, label: Words) -> NDArray[np.bool_]:
        options = self._options
        marks = gaps(options.missing_in_role(options.label))
        marks -= {name.lower() for name in listed_labels(options.classes or {})}
        marks = {""} if options.unlabelled == "keep" else marks | {""}
        return label.is_among(name for name in label.levels if name.lower() in marks)

    def _refuse(self, role: str, words: Words, lacking: NDArray[np.bool_]) -> None:
        if not lacking.any():
            return
        row = int(lacking.argmax())
        value = words.levels[words.codes[row]]
        advice = 'To leave such rows out, set unlabelled = "drop"'
        if role == "label" and self._is_marked[row]:
            advice = (
                f"A list in `missing` applies to every column. If it is not meant for the label, "
                f"{_BY_COLUMN % _typed([value])}"
            ) + f". {advice}" * (self._options.unlabelled != "drop")
        elif value and self._options.task != "regression":
            advice += '; if that is a class, set it to "keep"'
        raise dg.InputError(
            f"the {role} is {repr(value) if value else 'empty'} on {self._place(row)}, and lacking "
            f"in {dg.count(lacking.sum(), 'row')}. {advice}"
        )

    def _place(self, row: int) -> str:
        return self._cells.place(self._lines[row])


def _totals(cells: Cells, columns: Columns) -> list[int]:
    """The last rows of files that sum up the rest. In one table, such a row lacks a domain."""
    assert isinstance(cells, SeveralFiles)
    ends = np.flatnonzero(np.diff(cells.file_of(columns.lines).codes, append=-1))
    is_total = np.zeros(len(ends), bool)
    for words in columns.words.values():
        last = words.take(ends)
        if named := list(filter(_TOTAL.fullmatch, last.levels)):
            is_category = words.is_among(named).sum() > last.is_among(named).sum()
            is_total |= last.is_among(() if is_category else named)
    if columns.label:
        for i, y in enumerate(np.split(np.nan_to_num(columns.label.values), ends[:-1] + 1)):
            is_sum = (y >= 0).all() and np.isclose(y[-1], y[:-1].sum(), rtol=1e-6, atol=0)
            is_total[i] |= is_sum and np.count_nonzero(y) > _FEWEST_SUMMED
    return list(ends[is_total])


def _typed(marks: Sequence[str]) -> str:
    """As they are written in a sweep file."""
    return ", ".join(mark if mark.lstrip("-").isdigit() else f'"{mark}"' for mark in marks[:5])
