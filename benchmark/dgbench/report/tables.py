"""Leaderboards, as text cells that any format can render."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from dgbench import names
from dgbench.errors import under_key
from dgbench.report.measures import WHOLE
from dgbench.report.notes import Note
from dgbench.report.sheets import Sheet
from dgbench.report.statistics import relative_gain, summarise

HOLE = "–"


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    body: Sequence[Sequence[str]]
    notes: Sequence[Note]


def leaderboards(sheets: Sequence[Sheet], gains: Sequence[tuple[str, str]] = ()) -> list[Table]:
    """`gains` adds a row for each pair: the first algorithm's relative gain over the second."""
    return [table for sheet in sheets for table in _tables(sheet, gains)]


def _tables(sheet: Sheet, gains: Sequence[tuple[str, str]]) -> list[Table]:
    """The columns are the targets, or else the parts, with a table for each target."""
    # By row: its label, and its cells by part and then target.
    rows = [(sheet.marked(label), score_cells(sheet, label)) for label in sheet.scores]
    rows += [_gains(sheet, *pair) for pair in gains]
    notes = [*sheet.notes, *([_GAIN_NOTE] if gains else [])]
    if list(sheet.parts) == [WHOLE]:
        body = [[label, *cells] for label, [cells] in rows]
        return [Table(sheet.caption(), ["Algorithm", *sheet.targets, "Avg"], body, notes)]
    return [
        Table(
            sheet.caption(target),
            ["Algorithm", *sheet.parts],
            [[label, *(cells[i] for cells in by_part)] for label, by_part in rows],
            notes,
        )
        for i, target in enumerate(sheet.panels)
    ]


_GAIN_NOTE = Note(
    "A gain is the difference of two means as a percentage of the second, and is positive where "
    "the first is better. Its standard error comes from paired trials."
)


def score_cells(sheet: Sheet, algorithm: str) -> list[list[str]]:
    """By part, then target, with the average last."""
    by_part = [sheet.at(algorithm, part) for part in sheet.parts]
    return [
        _cells(sheet, None if scores is None else summarise(scores), sheet.measure.percent)
        for scores in by_part
    ]


def _gains(sheet: Sheet, *typed: str) -> tuple[str, list[list[str]]]:
    with under_key("--gain"):
        first, second = (names.match(name, sheet.scores, "algorithm") for name in typed)
    by_part = []
    for part in sheet.parts:
        scores, baseline = sheet.at(first, part), sheet.at(second, part)
        gain = None if scores is None or baseline is None else relative_gain(scores, baseline)
        if gain is not None and not sheet.measure.higher_is_better:
            gain["mean"] *= -1
        by_part.append(_cells(sheet, gain, percent=True))
    return f"Gain of {first} over {second} (%)", by_part


def _cells(sheet: Sheet, summary: pd.DataFrame | None, percent: bool) -> list[str]:
    if summary is None:
        return [HOLE] * (len(sheet.targets) + 1)
    return [
        " ± ".join(_number(v, percent) for v in (mean, error) if not math.isnan(v)) or HOLE
        for mean, error in summary.to_numpy()
    ]


def _number(value: float, percent: bool) -> str:
    return f"{100 * value:z.1f}" if percent else f"{value:z.3f}"
