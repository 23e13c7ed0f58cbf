"""Reading a public table from its official archive, or from a copy that the user has."""

import csv
import gzip
import io
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import dgbench as dg
from dgbench_plugins.datasets.files import archives

_MOST_BYTES = 10**8
Row = Sequence[str]


class Copy:
    """The files that were given or downloaded, with the contents of the archives among them."""

    def __init__(self, given: Sequence[Path], scratch: Path) -> None:
        packed = [file for file in given if zipfile.is_zipfile(file) or _is_tar(file)]
        for archive in packed:
            archives.unpack(archive, scratch, max_bytes=_MOST_BYTES)
        self._loose = [file for file in given if file not in packed]
        self._files = [*self._loose, *sorted(filter(Path.is_file, scratch.rglob("*")))]

    def has(self, name: str) -> bool:
        return any(_is_called(file, name) for file in self._files)

    def file(self, name: str) -> Path:
        for file in self._files:
            if _is_called(file, name):
                return file
        there = dg.listing((file.name for file in self._files), 8) or "no file"
        raise dg.InputError(f"it needs {name}, and was given {there}")

    def only_file(self, name: str) -> Path:
        """For a dataset of one file, which may have any name outside an archive."""
        return self._loose[0] if len(self._files) == len(self._loose) == 1 else self.file(name)


def text_of(file: Path) -> str:
    """Takes plain or gzipped UTF-8, with either kind of line end."""
    try:
        with file.open("rb") as stream:
            is_gzipped = stream.read(2) == b"\x1f\x8b"
        with (gzip.open if is_gzipped else open)(file, "rb") as stream:
            content = stream.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise dg.InputError(f"{file.name} is too large to be this dataset")
        return content.decode("utf-8-sig").replace("\r\n", "\n")
    except (OSError, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise dg.InputError(f"{file.name} cannot be read as text ({error})") from error


def records(file: Path, columns: Sequence[str], has_header: bool = True) -> Iterator[list[str]]:
    """Each row's cells in these columns, from a file with commas or tabs."""
    text = text_of(file)
    reader = csv.reader(io.StringIO(text), delimiter="\t" if "\t" in text[:1000] else ",")
    try:
        header = [name.casefold() for name in (next(reader, []) if has_header else columns)]
        if lacking := [name for name in columns if name.casefold() not in header]:
            raise dg.InputError(f"{file.name} lacks the columns {dg.listing(lacking, 5)}")
        places = [header.index(name.casefold()) for name in columns]
        for cells in filter(None, reader):
            if len(cells) != len(header):
                raise dg.InputError(
                    f"line {reader.line_num:,} of {file.name} has {dg.count(len(cells), 'cell')}, "
                    f"and not {len(header)}"
                )
            yield [cells[place] for place in places]
    except csv.Error as error:
        raise dg.InputError(f"{file.name} is not a table ({error})") from error


def number(cell: str) -> str:
    """One spelling for 63, 63.0 and 6.3e+001, and an empty cell for a missing value."""
    if cell in ("", "?"):
        return ""
    try:
        return repr(float(cell)).removesuffix(".0")
    except ValueError:
        raise dg.InputError(f"it has {cell[:40]!r} in place of a number") from None


def _is_called(file: Path, name: str) -> bool:
    return file.name.casefold().removesuffix(".gz") == name.casefold()


def _is_tar(file: Path) -> bool:
    try:
        return tarfile.is_tarfile(file)
    except (EOFError, zlib.error):  # a gzip file that is cut short, which `text_of` reports
        return False
