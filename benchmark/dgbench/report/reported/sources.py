"""Reads published figures from a bundled table, or from a user's file."""

import pkgutil
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from dgbench import names
from dgbench.errors import InputError
from dgbench.plugin_code.planned import BUILT_INS
from dgbench.report.joining.protocol import loosely
from dgbench.report.reported.published import FIELDS, Published, published

MOST_LINES, MOST_COLUMNS = 10_000, 1_000
#: The columns of a file that has a line for each figure, and not a column for each domain.
_LONG = ("target", "value", "error")


def bundled_tables() -> dict[str, Traversable]:
    every = sorted(files(__package__).iterdir(), key=lambda file: file.name)
    return {file.name.removesuffix(".toml"): file for file in every if file.name.endswith(".toml")}


def read_published(source: str) -> list[Published]:
    """`source` is the name of a bundled table, or a path."""
    bundled = bundled_tables()
    if name := names.find(source, bundled):
        return list(_from_bundled(name, bundled[name]))
    path = Path(source)
    if not path.suffix and not path.exists():
        raise InputError(f"{names.unknown(source, bundled, 'table')} Or give the path of a file.")
    try:
        return list(_from_file(path))
    except InputError as error:
        error.problem = f"{source}: {error.problem}"
        raise


def _from_bundled(name: str, file: Traversable) -> Iterator[Published]:
    """A field may stand at the top, under its dataset, or in a `table`, and the last one wins."""
    top = tomllib.loads(file.read_text(encoding="utf-8"))
    for table in top["table"]:
        for dataset, rows in table["figures"].items():
            of_dataset = top["datasets"][dataset]
            for algorithm, line in rows.items():
                given = top | of_dataset | table | table.get("on", {}).get(dataset, {})
                given |= {"dataset": dataset, "algorithm": algorithm}
                given["transductive"] = algorithm in top.get("transductive", ())
                fields = {key: str(value) for key, value in given.items() if key in FIELDS}
                cells = zip(given["columns"], line.split("|"), strict=True)
                yield published(name, fields, dict(cells))


def _from_file(path: Path) -> Iterator[Published]:
    # The reader of users' tables belongs to the built-in dataset kind `table`.
    read_lines = pkgutil.resolve_name(f"{BUILT_INS}.datasets.own.small_tables:read_lines")
    header, lines = read_lines(path, "algorithm", MOST_LINES, MOST_COLUMNS)
    known = {loosely(name): name for name in (*FIELDS, *_LONG)}
    header = [known.get(loosely(name), name) for name in header]
    is_long = _is_long(header)
    for place, cells in lines:
        if any(cell for name, cell in zip(header, cells, strict=True) if not name):
            raise InputError(f"{place} has a cell in a column without a name")
        given = {name: cell for name, cell in zip(header, cells, strict=True) if name}
        fields = {"citation": f"{path.name}, which gives no citation"}
        fields |= {name: given.pop(name) for name in FIELDS if name in given}
        if is_long:
            error = given.get("error") if given["value"] else ""
            given = {given["target"] or "Avg": given["value"] + (f" ± {error}" if error else "")}
        yield published(place, fields, given)


def _is_long(header: Sequence[str]) -> bool:
    counts = Counter(loosely(name) for name in header if name)
    if repeated := [name for name in header if counts[loosely(name)] > 1]:
        raise InputError(f"several columns are named {repeated[0]}")
    if not {"target", "value"} <= set(header):
        return False
    if unknown := [name for name in header if name and name not in (*FIELDS, *_LONG)]:
        raise InputError(names.unknown(unknown[0], [*FIELDS, *_LONG], "column"))
    return True
