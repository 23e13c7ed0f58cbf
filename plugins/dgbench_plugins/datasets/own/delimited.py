"""Splitting a text file into rows of cells, so that a stray quote swallows none of them."""

import bz2
import csv
import gzip
import lzma
import re
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

import dgbench as dg

COMPRESSIONS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_NOT_TEXT = (
    'it is not UTF-8 text. Save it as "CSV UTF-8", or set `encoding`: "cp1252" for a Western '
    'Windows file, or "utf-16" for Excel\'s Unicode text'
)
_QUOTES = " If quotes are plain text in this file, set quotes = false"


class UnclosedQuoteError(dg.InputError):
    pass


def text_rows(
    path: Path, encoding: str, delimiter: str, quotes: bool | None
) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the number of its first line. See `FileOptions.quotes`."""
    opener = COMPRESSIONS.get(path.suffix.casefold(), open)
    with as_input_errors(), opener(path, "rt", encoding=encoding, newline="") as file:
        lines = _Lines(_undamaged(file))
        reader, start, width = _reader(lines, delimiter, quotes is not False), 1, 0
        while True:
            try:
                row = next(reader, None)
            except csv.Error as error:  # the cell has outgrown the limit
                is_one_line = len(lines.taken) == 1
                if is_one_line or quotes is not None or not _is_tabbed(lines.taken, delimiter):
                    raise UnclosedQuoteError(
                        f"on line {start}: {error}; is a quote not closed?{_QUOTES}"
                    ) from error
                row = []
            if row is None:
                return
            taken = lines.taken
            if quotes is None and (len(taken) > 1 or (len(row) < width and '"' in taken[0])):
                swallows = _swallows(taken, row, width, delimiter)
                if swallows and _is_tabbed(taken, delimiter):
                    row = next(_reader(taken[:1], delimiter, quoted=False))
                    lines.put_back_all_but_one()
                    reader = _reader(lines, delimiter)
                elif swallows and len(taken) > 1:
                    raise UnclosedQuoteError(
                        f"a quote on line {start} is not closed in its cell.{_QUOTES}; if that "
                        "cell does span lines, set it to true"
                    )
            yield start, row
            start, width = start + len(taken), len(row)
            taken.clear()


class _Lines:
    """A file's lines. It remembers those of the current row, which can then be read again."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines, self._again = lines, deque[str]()
        self.taken: list[str] = []

    def __iter__(self) -> Iterator[str]:
        while line := self._again.popleft() if self._again else next(self._lines, ""):
            self.taken.append(line)
            yield line

    def put_back_all_but_one(self) -> None:
        self._again.extendleft(reversed(self.taken[1:]))
        del self.taken[1:]


def _reader(
    lines: Iterable[str], delimiter: str, quoted: bool = True, strict: bool = False
) -> Iterator[list[str]]:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return csv.reader(
        lines, delimiter=delimiter, skipinitialspace=True, quoting=quoting, strict=strict
    )


def _is_tabbed(lines: Sequence[str], delimiter: str) -> bool:
    """Whether each line is a row by its tabs alone. Text holds none, so quotes are not needed."""
    tabs = {line.count("\t") for line in lines if line.strip()}
    return delimiter == "\t" and len(tabs) == 1 and tabs != {0}


def _swallows(lines: Sequence[str], row: Sequence[str], width: int, delimiter: str) -> bool:
    """After an unclosed quote, all rows up to the next quote are read as one cell.

    `lines` were read as `row`, and the row above has `width` cells.
    """
    inner = (line for cell in row for line in cell.splitlines()[1:])
    if len(lines) > 1 and any(line.count(delimiter) >= max(2, len(row) - 1) for line in inner):
        return True
    needed, filled = max(2, len(row), width) - 1, [line for line in lines if line.strip()]
    if not row or not _is_well_quoted(lines, delimiter):
        return 2 * sum(line.count(delimiter) >= needed for line in filled) > len(filled)
    # In prose, a space follows a comma.
    between_cells = re.compile(re.escape(delimiter) + ("" if delimiter == "\t" else r"(?!\s)"))
    return len(filled) > 1 and all(len(between_cells.findall(line)) == needed for line in filled)


def _is_well_quoted(lines: Sequence[str], delimiter: str) -> bool:
    try:
        list(_reader(lines, delimiter, strict=True))
    except csv.Error:
        return False
    return True


def _undamaged(lines: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            if number == 1 and "\0" * 4 not in line:  # UTF-16 and UTF-32 have shorter runs
                raise dg.InputError(_NOT_TEXT)
            nuls = dg.count(line.count("\0"), "NUL byte")
            raise dg.InputError(
                f"line {number} has {nuls}. A crash or a broken copy leaves those in place of "
                "rows, so copy or export the file again. If they are only padding, remove them"
            )
        yield line


@contextmanager
def as_input_errors(*others: type[Exception]) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise dg.InputError(_NOT_TEXT) from error
    except (EOFError, zlib.error, lzma.LZMAError) as error:
        raise dg.InputError(f"it is cut short or damaged ({error}); copy it again") from error
    except (OSError, LookupError, pa.ArrowException, *others) as error:
        raise dg.InputError(f"it cannot be read: {error}") from error
