"""Reading whole columns of a table, each as numbers or as text."""

import re
from array import array
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

import dgbench as dg
from dgbench_plugins.datasets.own.numbers import NumberFormat, decimal_mark
from dgbench_plugins.datasets.own.several_files import SeveralFiles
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


@dataclass(frozen=True)
class Measured:
    """A column of numbers to predict."""

    #: NaN where a cell is missing or is text.
    values: NDArray[np.float64]
    is_text: NDArray[np.bool_]
    #: The cells that are not numbers. One level stands for all the rest.
    others: Words
    usual_gaps = MISSING

    @property
    def is_missing(self) -> NDArray[np.bool_]:
        return np.isnan(self.values) & ~self.is_text


@dataclass
class Columns:
    """A table's columns. The keys of `numbers` and `words` are positions in the header."""

    #: These arrays have all of the file's rows. `rows` selects the rows that are kept.
    numbers: dict[int, NDArray[np.float32]]
    words: dict[int, Words]
    lines: NDArray[Any]
    #: With no marks of missing values. `format_of` has a column's own.
    format: NumberFormat
    marks: Mapping[int, Sequence[str | float]]
    in_percent: Collection[int]
    #: Numeric columns in which a number is written as 02139 is.
    zero_padded: Collection[int]
    label: Measured | None
    rows: NDArray[Any] | slice = field(default_factory=lambda: slice(None))

    def format_of(self, position: int) -> NumberFormat:
        return NumberFormat(self.format.decimal, self.marks.get(position, ()))

    def take_numbers(self, position: int, cells: Cells) -> NDArray[np.float32]:
        values = self.numbers.pop(position)[self.rows]
        for row in np.flatnonzero(np.isinf(values))[:1]:
            raise dg.InputError(
                f"{cells.header[position]} is infinite or too large on "
                f'{cells.place(self.lines[row])}. If "inf" means a missing value, list it in '
                "`missing`"
            )
        return values

    def keep(self, rows: NDArray[Any], undeclared: Collection[int]) -> None:
        """Keeps only `rows`. A column becomes numeric if all its text was in the dropped rows."""
        self.rows, self.lines = rows, self.lines[rows]
        for position, whole in list(self.words.items()):
            self.words[position] = kept = whole.take(rows)
            if position in undeclared and self.format_of(position).read(_cells(kept)) is not None:
                values, _ = self.format_of(position).read_each(_cells(whole))
                self.numbers[position] = values.astype(np.float32)[whole.codes]
                del self.words[position]


def read_columns(
    cells: Cells,
    options: FileOptions,
    inputs: Sequence[int],
    words: Collection[int],
    label: int | None = None,
) -> Columns:
    """Reads the `words` columns as text, and the other `inputs` as numbers where possible.

    `label` is a column to read as numbers in full precision.
    """
    undecided = [position for position in inputs if position not in words]
    marks = {position: options.missing_in(cells.header[position]) for position in undecided}
    if label is not None:
        marks[label] = options.missing_in_role(cells.header[label])
    mark = options.decimal or (
        cells.settle_decimal_mark(marks)
        if isinstance(cells, SeveralFiles)
        else decimal_mark(cells, marks)
    )
    formats = {position: NumberFormat(mark, missing) for position, missing in marks.items()}
    numeric = {position: place for place, position in enumerate(undecided)}
    text: dict[int, list[pa.Array]] = {position: [] for position in words}
    # One growing buffer needs less memory than many small arrays.
    positions, read_again, lines, buffer = [*marks, *text], [], array("q"), bytearray()
    percents, zero_padded, labels = Counter[int](), set[int](), []
    for chunk in cells.chunks(positions):
        block = np.zeros((len(chunk.lines), len(undecided)), np.float32)
        for position, column in zip(positions, chunk.columns, strict=True):
            if position == label:
                labels.append(_measured(column, formats[position]))
                percents[position] += _count_percents(column, labels[-1][0])
            elif position in numeric:
                if (values := formats[position].read(column)) is not None:
                    with np.errstate(over="ignore"):
                        block[:, numeric[position]] = values
                    percents[position] += _count_percents(column)
                    if position not in zero_padded and _is_zero_padded(column, values):
                        zero_padded.add(position)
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
    by_position = {position: numbers[:, place] for position, place in numeric.items()}
    in_percent, measured = [position for position in numeric if percents[position]], None
    for position in in_percent:
        _check_percents(cells.header[position], by_position[position], percents[position])
    if label is not None:
        exact, is_text, others = zip(*labels, strict=True)
        measured = Measured(np.concatenate(exact), np.concatenate(is_text), _joined(others))
        _check_percents(cells.header[label], measured.values, percents[label])
    return Columns(
        by_position,
        {position: _joined(text.pop(position)) for position in list(text)},
        np.array(lines),
        NumberFormat(mark),
        marks,
        in_percent,
        zero_padded,
        measured,
    )


def _measured(column: pa.Array, number_format: NumberFormat) -> tuple[Any, Any, pa.Array]:
    values, is_text = number_format.read_each(column)
    spelt = pc.utf8_trim_whitespace(column.cast(pa.string()))
    return values, is_text, _encoded(pc.if_else(np.isnan(values), spelt, "a number"))


def _count_percents(column: pa.Array, values: NDArray[Any] | None = None) -> int:
    if not pa.types.is_string(column.type):
        return 0
    numbers = column if values is None else column.filter(~np.isnan(values))
    return int(pc.match_substring(numbers, "%").true_count)


def _check_percents(name: str, values: NDArray[Any], percents: int) -> None:
    if 0 < percents < np.count_nonzero(np.nan_to_num(values)):
        raise dg.InputError(
            f"only some numbers of {name} have a percent sign, so the others could be percents or "
            "fractions; write them all the same way"
        )


def _is_zero_padded(column: pa.Array, values: NDArray[Any]) -> bool:
    """Shorter numbers, such as 07 and 072, are often months or measurements of a fixed width."""
    if not pa.types.is_string(column.type) or (values > np.floor(values)).any():
        return False
    is_padded = pc.match_substring_regex(column, r"^0\d{3}").to_numpy(zero_copy_only=False)
    return bool((values[is_padded] > 0).any())


def stray_text(cells: Cells, columns: Columns, position: int) -> str:
    """Describes the first cell of a column that is not a number."""
    words = columns.words[position]
    _, is_text = columns.format_of(position).read_each(_cells(words))
    row = is_text[words.codes].argmax()
    value = words.levels[words.codes[row]]
    return f"{cells.header[position]} is {value[:40]!r} on {cells.place(columns.lines[row])}"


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
