"""Numbers as people write them: 1,234.5 or 1.234,5, with a currency or a percent sign."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

import dgbench as dg
from dgbench_plugins.datasets.own.table_files import Cells
from dgbench_plugins.datasets.own.words import MISSING

#: Columns that may hold numbers, each with its extra marks of a missing value.
MarksByPosition: TypeAlias = Mapping[int, Sequence[str | float]]

_THOUSANDS_SEPARATORS = " '\u2019\u00a0\u202f\u2009"
_EMPTY, _NULL = pa.scalar(""), pa.scalar(None, pa.string())
_REPLACEMENTS = [
    (r"\s*[$€£¥₹%]\s*", ""),
    ("\u2212", "-"),
    (r"^\((.*)\)$", r"-\1"),
    (r"^([^-].*)-$", r"-\1"),
    (r"^\+", ""),
]


@dataclass(frozen=True)
class NumberFormat:
    decimal: str
    missing: Sequence[str | float] = ()

    def read(self, cells: pa.Array) -> NDArray[np.float64] | None:
        """Returns the values, with NaN for missing ones, or None if any cell is not a number."""
        values, is_text = self.read_each(cells)
        return None if is_text.any() else values

    def read_each(self, cells: pa.Array) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Returns the values, and a mask of the cells that are neither numbers nor missing."""
        is_text = np.zeros(len(cells), dtype=bool)
        if not pa.types.is_string(cells.type):
            values = _as_floats(cells)
        elif (plain := self._read_plain(cells)) is not None:
            values = plain
        else:
            values, is_text = self._read_formatted(cells)
        if self.missing:
            marks, _ = self._read_formatted(
                pa.array([self._as_text(each) for each in self.missing]), False
            )
            if pa.types.is_floating(cells.type):  # -99.9 is another number in 32 bits
                with np.errstate(over="ignore"):
                    marks = marks.astype(cells.type.to_pandas_dtype())
            values = np.where(np.isin(values, marks), np.nan, values)
        return values, is_text

    def with_point(self, cells: pa.Array) -> pa.Array:
        """Spells numbers that have a decimal comma with a point. Other cells stay as they are."""
        if not pa.types.is_string(cells.type):
            return cells
        values, is_text = self.read_each(cells)
        respelt = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
        return pc.if_else(is_text, cells, pc.if_else(np.isnan(values), _EMPTY, respelt))

    def _as_text(self, mark: str | float) -> str:
        return mark if isinstance(mark, str) else str(mark).replace(".", self.decimal)

    def _read_plain(self, cells: pa.Array) -> NDArray[np.float64] | None:
        """The fast path for columns of plain numbers. Returns None for other columns."""
        if self.decimal == "," or any(isinstance(each, str) for each in self.missing):
            return None
        try:
            return _as_floats(pc.if_else(pc.equal(cells, _EMPTY), _NULL, cells))
        except pa.ArrowInvalid:
            return None

    def _read_formatted(self, cells: pa.Array, marks: bool = True) -> tuple[Any, Any]:
        text = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
        spellings = [*MISSING, *(str(each).strip().lower() for each in self.missing if marks)]
        is_missing = pc.is_in(text, pa.array(spellings))
        is_percent = pc.ends_with(text, "%").to_numpy(zero_copy_only=False)
        if not pc.all(pc.or_(is_missing, pc.match_substring_regex(text, self._pattern))).as_py():
            text = pc.utf8_normalize(text, "NFKC")  # full-width digits
            for old, new in _REPLACEMENTS:
                text = pc.replace_substring_regex(text, old, new)
        is_number = pc.and_not(pc.match_substring_regex(text, self._pattern), is_missing)
        text = pc.replace_substring_regex(text, f"[{self._thousands}]", "")
        values = _as_floats(pc.if_else(is_number, pc.replace_substring(text, ",", "."), None))
        is_text = ~pc.or_(is_number, is_missing).to_numpy(zero_copy_only=False)
        return np.where(is_percent, values / 100, values), is_text

    @property
    def _thousands(self) -> str:
        return _THOUSANDS_SEPARATORS + ("," if self.decimal == "." else ".")

    @property
    def _pattern(self) -> str:
        mark, apart = f"[{self.decimal}]", f"[{self._thousands}]"
        whole = rf"(\d+|[1-9]\d{{0,2}}({apart}\d{{2,3}})*{apart}\d{{3}})"  # India groups by two
        return rf"^-?({whole}({mark}\d*)?|{mark}\d+)(e[-+]?\d+)?$|^-?inf(inity)?$"


def decimal_mark(cells: Cells, marks: MarksByPosition) -> str:
    """Guesses "." or ",": the mark with which more columns can be read as numbers.

    The first chunk of rows that shows a difference decides.
    """
    ambiguous = None
    for chunk in cells.chunks(list(marks)):
        votes: Counter[str] = Counter()
        for (position, missing), column in zip(marks.items(), chunk.columns, strict=True):
            if not _has_marks(column):
                continue
            point, comma = (NumberFormat(mark, missing).read(column) for mark in ".,")
            if (point is None) != (comma is None):
                votes["," if point is None else "."] += 1
            elif point is not None and comma is not None and ambiguous is None:
                for row in np.flatnonzero(np.nan_to_num(point) != np.nan_to_num(comma))[:1]:
                    text, line = str(column[row]), cells.place(chunk.lines[row])
                    if not (cells.has_decimal_point and "." in text):
                        ambiguous = f"{cells.header[position]} is {text} on {line}"
        if votes:
            return "," if votes[","] > votes["."] else "."
        if not any(pa.types.is_string(column.type) for column in chunk.columns):
            break
    if ambiguous:
        raise dg.InputError(
            f"{ambiguous}, where the mark could separate decimals or thousands. "
            'Set the decimal mark: decimal = "." or ","'
        )
    return "."


def _has_marks(cells: pa.Array) -> bool:
    """Cells with no point and no comma read alike either way."""
    is_text = pa.types.is_string(cells.type)
    return bool(is_text and pc.match_substring_regex(cells.unique(), "[.,\uff0c\uff0e]").true_count)


def _as_floats(cells: pa.Array) -> NDArray[np.float64]:
    return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
