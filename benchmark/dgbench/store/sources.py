"""The plans, results and kept files of another store or of a pack, as unchecked bytes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dgbench.errors import InputError
from dgbench.files import names_in
from dgbench.store import DEFAULT_ROOT, Store
from dgbench.store.kept import KEPT_FILE
from dgbench.store.packs import PLAN_FILE, RESULT_FILE, open_pack
from dgbench.store.runs import State


@dataclass(frozen=True, slots=True)
class ResultFile:
    name: str
    #: What its name says.
    run_id: str
    state: State


@dataclass(frozen=True)
class Source:
    path: Path
    is_pack: bool
    #: The names of its files, relative to the store or the pack.
    plans: list[str]
    results: list[ResultFile]
    kept: set[str]
    #: Takes a file's name. Raises ValueError if that one file cannot be read.
    read: Callable[[str], bytes]


@contextmanager
def open_source(path: Path) -> Iterator[Source]:
    if path.is_file():
        with open_pack(path) as pack:
            yield _source(path, True, pack.names, pack.read)
    elif not path.exists():
        raise InputError(f"{path}: no such store or pack")
    elif not Store(path).exists():
        inside = path / DEFAULT_ROOT
        hint = f". Did you mean {inside}?" if Store(inside).exists() else ""
        raise InputError(f"{path} is not a store: it has no format.json{hint}")
    else:
        yield _source(path, False, _names_in_store(path), partial(_read_plain_file, path))


def _source(
    path: Path, is_pack: bool, names: Sequence[str], read: Callable[[str], bytes]
) -> Source:
    results = [
        ResultFile(found[0], found["id"], "done" if found["state"] == "done" else "diverged")
        for found in map(RESULT_FILE.fullmatch, names)
        if found
    ]
    plans, kept = filter(PLAN_FILE.fullmatch, names), filter(KEPT_FILE.fullmatch, names)
    return Source(path, is_pack, list(plans), results, set(kept), read)


def _names_in_store(root: Path) -> list[str]:
    try:
        return [
            f"{top}/{folder}/{name}"
            for top in ("sweeps", "runs", "kept")
            for folder in names_in(root / top)
            for name in names_in(root / top / folder)
        ]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error


def _read_plain_file(root: Path, name: str) -> bytes:
    try:
        if not (root / name).is_file():  # reading a pipe or a device would never end
            raise ValueError("it is not a plain file")
        return (root / name).read_bytes()
    except OSError as error:
        raise ValueError(f"it cannot be read: {error.strerror}") from error
