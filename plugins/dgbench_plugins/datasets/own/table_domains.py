"""A table's domains: from a column, from several, or from the periods of a date."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import dgbench as dg
from dgbench_plugins.datasets.own import dates
from dgbench_plugins.datasets.own.columns import Columns
from dgbench_plugins.datasets.own.several_files import SeveralFiles
from dgbench_plugins.datasets.own.spellings import Speller
from dgbench_plugins.datasets.own.table_files import Cells
from dgbench_plugins.datasets.own.table_options import TableOptions
from dgbench_plugins.datasets.own.time_order import are_years, ranks_in_time, ranks_of_months
from dgbench_plugins.datasets.own.words import Words, gaps, key, tidy

#: What columns of these lengths of time are called, the longest first.
_UNITS = (
    *("year|yr|jahr", "half|semester", "season|quarter|qtr", "month|mnth|mon|monat"),
    *("week|wk", "day|date", "hour|hr"),
)


@dataclass(frozen=True)
class Domains:
    #: Each row's domain, which is "" if a column that it is made from has no value.
    words: Words
    #: If they are made from several columns: by column, each domain's value in it.
    parts: Mapping[str, Mapping[str, str]]


def read_domains(
    positions: Sequence[int],
    cells: Cells,
    columns: Columns,
    options: TableOptions,
    speller: Speller,
) -> Domains:
    """`positions` are those of the option `domain`. With none, each file is a domain."""
    if isinstance(cells, SeveralFiles) and not positions:
        files = cells.domain_of(columns.lines)
        return Domains(speller.tidied(files, "the list of files", "folder"), {})
    named, dated = {}, _date_columns(positions, columns) if options.period else []
    for position, typed in zip(positions, options.domain_columns, strict=True):
        words = columns.words[position]
        marks = {str(mark).lower() for mark in options.own_marks(typed)}
        marks |= gaps(()) if position in dated else set()
        if marks:
            words = words.renamed(["" if tidy(w).lower() in marks else w for w in words.levels])
        if position in dated:
            named[typed] = _by_period(words, cells.header[position], cells, columns, options)
        else:
            named[typed] = speller.tidied(words, cells.header[position], "domain")
    return _crossed(named) if len(named) > 1 else Domains(named.popitem()[1], {})


def crossed_ranks(
    domains: Sequence[str], parts: Mapping[str, Mapping[str, str]], order: dates.DateOrder | None
) -> dict[str, tuple[int, ...]] | None:
    """None unless each column is a length of time of its own, such as a year and a season."""
    values = {column: sorted({of[d] for d in domains}) for column, of in parts.items()}
    varying = [column for column, each in values.items() if len(each) > 1]
    by_unit = {unit: c for c in varying if (unit := _unit(c, values[c])) is not None}
    if len(by_unit) < len(varying):
        return None
    ranks = []
    for i, (_, column) in enumerate(sorted(by_unit.items())):
        rank = ranks_in_time(values[column], order) or (i and ranks_of_months(values[column]))
        if not rank:
            return None
        ranks.append({domain: rank[parts[column][domain]] for domain in domains})
    return {domain: tuple(rank[domain] for rank in ranks) for domain in domains}


def _unit(column: str, values: Sequence[str]) -> int | None:
    if are_years([value[:4] for value in values]):
        return 0
    names = key(column).split()
    return next((i for i, unit in enumerate(_UNITS) if set(unit.split("|")) & set(names)), None)


def _date_columns(positions: Sequence[int], columns: Columns) -> Sequence[int]:
    """Among several columns, short numbers are dates only if nothing else is: they may be sites."""

    def holds_dates(words: Words, shortest: int) -> bool:
        some = [name for name in words.levels[:200] if name.strip().lower() not in gaps(())]
        dated = [name for name in some if len(name) >= shortest or not name.isdigit()]
        return sum(bool(dates.readings(name)) for name in dated) > len(some) / 2

    if len(positions) == 1:
        return positions
    for shortest in (len("20040731"), 0):
        if found := [i for i in positions if holds_dates(columns.words[i], shortest)]:
            return found
    raise dg.InputError("`period` needs dates, and no column of `domain` holds them")


def _by_period(
    words: Words, column: str, cells: Cells, columns: Columns, options: TableOptions
) -> Words:
    """Each file may write its dates in its own order."""
    assert options.period
    lines, names, codes = columns.lines, [""], np.zeros(len(words.codes), np.int32)
    files = cells.file_of(lines).codes if isinstance(cells, SeveralFiles) else codes
    filled = np.flatnonzero(~words.is_among([""]))
    for rows in np.split(filled, np.flatnonzero(np.diff(files[filled])) + 1):
        own = words.take(rows)

        def where(level: int, own: Words = own, rows: NDArray[Any] = rows) -> str:
            place = cells.place(lines[rows[(own.codes == level).argmax()]])
            return f"{column} is {own.levels[level][:40]!r} on {place}"

        codes[rows] = len(names) + own.codes
        names += dates.periods(own.levels, options.period, options.date_order, where)
    return Words(names, codes).renamed(names)


def _crossed(named: Mapping[str, Words]) -> Domains:
    """A bare number gets its column's name, as in "Oslo ward 3", unless it is a year."""
    combined = np.zeros(1, np.int64)
    for words in named.values():
        _, firsts, combined = np.unique(combined * len(words.levels) + words.codes, True, True)
    values = {name: [w.levels[code] for code in w.codes[firsts]] for name, w in named.items()}
    shown = []
    for column, each in values.items():
        filled = list(filter(None, each))
        is_bare = all(re.fullmatch(r"-?[\d.]+|True|False", value) for value in filled)
        prefix = f"{column} " * (is_bare and not are_years(filled))
        shown.append([value and prefix + value for value in each])
    names = [" ".join(row) if all(row) else "" for row in zip(*shown, strict=True)]
    if len(set(filter(None, names))) < sum(map(bool, names)):  # "a b" with "c", "a" with "b c"
        names = [" | ".join(row) if all(row) else "" for row in zip(*shown, strict=True)]
    parts = {column: dict(zip(names, each, strict=True)) for column, each in values.items()}
    return Domains(Words(names, combined).renamed(names), parts)
