"""Reading whole columns of a table, each as numbers or as text."""

import re
from array import array
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

import dgbench as dg
from dgbench_plugins.datasets.own.numbers import NumberFormat, decimal_mark
from dgbench_plugins.datasets.own.table_files import Cells, FileOptions
from dgbench_plugins.datasets.own.words import MISSING, Words

#: A column with more distinct numbers than this counts as numeric, even if it also has text.
_MAX_NUMERIC_CODES = 20
_MONTH = r"(jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
_DAY = r"\d{1,2}(st|nd|rd|th|\.)?"
_DATE = re.compile(
    rf"([a-z]{{3,9}},? )?(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.] ?\d\d?[-/.] ?\d{{2,4}}"
    rf"|({_DAY}[- /]?{_MONTH}|{_MONTH}[- /]{_DAY}),?[- /]?\d{{2,4}}|\d{{4}}年\d\d?月\d\d?日)"
    r"(,?[ t]\d\d?[:.]\d\d.*)?",
    re.IGNORECASE,
)


@dataclass
class Columns:
    """A table's columns. The keys of `numbers` and `words` are positions in the header."""

    #: These arrays have all of the file's rows. `rows` selects the rows that are kept.
    numbers: dict[int, NDArray[np.float32]]
    words: dict[int, Words]
    lines: NDArray[Any]
    format: NumberFormat
    in_percent: Collection[int]
    rows: NDArray[Any] | slice = field(default_factory=lambda: slice(None))

    def take_numbers(self, position: int, cells: Cells) -> NDArray[np.float32]:
        values = self.numbers.pop(position)[self.rows]
        for row in np.flatnonzero(np.isinf(values))[:1]:
            raise dg.InputError(
                f"{cells.header[position]} is infinite or too large on {cells.line} "
                f'{self.lines[row]}. If "inf" means a missing value, list it in `missing`'
            )
        return values

    def keep(self, rows: NDArray[Any], undeclared: Collection[int]) -> None:
        """Keeps only `rows`. A column becomes numeric if all its text was in the dropped rows."""
        self.rows, self.lines = rows, self.lines[rows]
        for position, whole in list(self.words.items()):
            self.words[position] = kept = whole.take(rows)
            if position in undeclared and self.format.read(_cells(kept)) is not None:
                values, _ = self.format.read_each(_cells(whole))
                self.numbers[position] = values.astype(np.float32)[whole.codes]
                del self.words[position]


def read_columns(
    cells: Cells, options: FileOptions, inputs: Sequence[int], words: Collection[int]
) -> Columns:
    """Reads the `words` columns as text, and the other `inputs` as numbers where possible."""
    undecided = [position for position in inputs if position not in words]
    mark = options.decimal or decimal_mark(cells, undecided, options.missing)
    number_format = NumberFormat(mark, options.missing)
    numeric = {position: place for place, position in enumerate(undecided)}
    text: dict[int, list[pa.Array]] = {position: [] for position in words}
    # One growing buffer needs less memory than many small arrays.
    positions, read_again, lines, buffer = [*numeric, *text], [], array("i"), bytearray()
    percents: Counter[int] = Counter()
    for chunk in cells.chunks(positions):
        block = np.zeros((len(chunk.lines), len(undecided)), np.float32)
        for position, column in zip(positions, chunk.columns, strict=True):
            if position in numeric:
                if (values := number_format.read(column)) is not None:
                    with np.errstate(over="ignore"):
                        block[:, numeric[position]] = values
                    if pa.types.is_string(column.type):
                        percents[position] += pc.match_substring(column, "%").true_count
                    continue
                del numeric[position]
                if lines:
                    read_again.append(position)
                else:
                    text[position] = []
            if position in text:
                text[position].append(_encoded(column))
        lines.extend(chunk.lines)
        buffer += block.tobytes()
    if not lines:
        raise dg.InputError("it has a header, and no rows")
    for chunk in cells.chunks(read_again) if read_again else ():
        for position, column in zip(read_again, chunk.columns, strict=True):
            text.setdefault(position, []).append(_encoded(column))
    numbers = np.frombuffer(buffer, np.float32).reshape(len(lines), len(undecided))
    in_percent = [position for position in numeric if percents[position]]
    for position in in_percent:
        if percents[position] < np.count_nonzero(np.nan_to_num(numbers[:, numeric[position]])):
            raise dg.InputError(
                f"only some numbers of {cells.header[position]} have a percent sign, so the others "
                "could be percents or fractions; write them all the same way"
            )
    return Columns(
        {position: numbers[:, place] for position, place in numeric.items()},
        {position: _joined(text.pop(position)) for position in list(text)},
        np.array(lines),
        number_format,
        in_percent,
    )


def stray_text(cells: Cells, columns: Columns, position: int) -> str:
    """Describes the first cell of a column that is not a number."""
    words = columns.words[position]
    _, is_text = columns.format.read_each(_cells(words))
    row = is_text[words.codes].argmax()
    value = words.levels[words.codes[row]]
    return f"{cells.header[position]} is {value[:40]!r} on {cells.line} {columns.lines[row]}"


def is_mostly_numbers(words: Words, number_format: NumberFormat) -> bool:
    """Tries both decimal marks, because one column may use a different mark from the rest."""
    levels = _cells(words)
    readings = [NumberFormat(mark, number_format.missing).read_each(levels) for mark in ".,"]
    is_number = np.logical_or(*(~np.isnan(values) for values, _ in readings))
    is_text = np.logical_and(*(is_text for _, is_text in readings))
    rows = np.bincount(words.codes, minlength=len(words.levels))
    return bool(is_number.sum() > _MAX_NUMERIC_CODES or rows[is_number].sum() > rows[is_text].sum())


def is_dates(words: Words) -> bool:
    some = [level.strip() for level in words.levels[:200] if level.strip().lower() not in MISSING]
    return sum(bool(_DATE.fullmatch(level[:100])) for level in some) > len(some) / 2


def _cells(words: Words) -> pa.Array:
    return pa.array(words.levels, pa.string())


def _encoded(column: pa.Array) -> pa.Array:
    return column.cast(pa.string()).fill_null("").dictionary_encode()


def _joined(pieces: Sequence[pa.Array]) -> Words:
    whole = pa.chunked_array(pieces).unify_dictionaries()
    codes = np.concatenate([piece.indices.to_numpy() for piece in whole.chunks])
    return Words(whole.chunk(0).dictionary.to_pylist(), codes)
