"""Leaderboards, as text cells that any format can render."""

from collections.abc import Sequence

import pandas as pd

from dgbench import names
from dgbench.errors import under_key
from dgbench.report import claims
from dgbench.report.layout import HOLE, Layout, Table, Units
from dgbench.report.measures import WHOLE
from dgbench.report.notes import Note
from dgbench.report.sheets import Sheet
from dgbench.report.standings import Standings, by_dataset
from dgbench.report.statistics import relative_gain, summarise

__all__ = ["HOLE", "Table", "leaderboard", "leaderboards", "score_cells"]

Gains = Sequence[tuple[str, str]]


def leaderboards(
    sheets: Sequence[Sheet], gains: Gains = (), layout: Layout | None = None
) -> list[Table]:
    """`gains` adds a row for each pair: the first algorithm's relative gain over the second."""
    layout = layout or Layout()
    if sheets[0].is_compared:
        return [leaderboard(standings, gains) for standings in by_dataset(sheets, layout)]
    return [table for sheet in sheets for table in _tables(sheet, gains, layout)]


def leaderboard(standings: Standings, gains: Gains = ()) -> Table:
    """Only the average is marked: testing each target too would multiply the false claims."""
    [sheet], layout = standings.sheets, standings.layout
    body = []
    for label in standings.shown:
        [[*cells, average]] = score_cells(sheet, label, layout)
        body.append([sheet.marked(label), *cells, standings.with_arrow(label, average)])
    body += [[label, *cells] for label, [cells] in (_gains(sheet, layout, *g) for g in gains)]
    header = ["Algorithm", *sheet.targets, "Avg"]
    notes = [*claims.notes(standings), *sheet.notes, *([_GAIN_NOTE] if gains else [])]
    return Table(sheet.caption(), header, body, notes, standings.bold(len(header) - 1))


def _tables(sheet: Sheet, gains: Gains, layout: Layout) -> list[Table]:
    """Untested. The columns are the targets, or else the parts, with a table for each target."""
    labels = layout.ordered(list(sheet.scores), {})
    # By row: its label, and its cells by part and then target.
    rows = [(sheet.marked(label), score_cells(sheet, label, layout)) for label in labels]
    rows += [_gains(sheet, layout, *pair) for pair in gains]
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


def score_cells(sheet: Sheet, algorithm: str, layout: Layout | None = None) -> list[list[str]]:
    """By part, then target, with the average last."""
    units = (layout or Layout()).units(sheet.measure)
    by_part = [sheet.at(algorithm, part) for part in sheet.parts]
    return [_cells(sheet, None if each is None else summarise(each), units) for each in by_part]


def _gains(sheet: Sheet, layout: Layout, *typed: str) -> tuple[str, list[list[str]]]:
    with under_key("--gain"):
        first, second = (names.match(name, sheet.scores, "algorithm") for name in typed)
    by_part = []
    for part in sheet.parts:
        scores, baseline = sheet.at(first, part), sheet.at(second, part)
        gain = None if scores is None or baseline is None else relative_gain(scores, baseline)
        if gain is not None and not sheet.measure.higher_is_better:
            gain["mean"] *= -1
        by_part.append(_cells(sheet, gain, Units(True, layout.digits)))
    return f"Gain of {first} over {second} (%)", by_part


def _cells(sheet: Sheet, summary: pd.DataFrame | None, units: Units) -> list[str]:
    if summary is None:
        return [HOLE] * (len(sheet.targets) + 1)
    return [units.cell(mean, error) for mean, error in summary.to_numpy()]
