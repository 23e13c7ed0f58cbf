"""A pack is a zip file that holds a small store: one sweep's plan, results and any kept files.

It may come from anyone. So it is never extracted, and no name in it becomes a path.
"""

import json
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dgbench.errors import InputError
from dgbench.files import replacing
from dgbench.planning.plan import Plan
from dgbench.store import FORMAT
from dgbench.store.kept import KEPT_FILE, KeptFile
from dgbench.store.results import Result
from dgbench.store.sweeps import folder_name

MAX_PACK_BYTES = 500 * 10**6
MAX_UNPACKED_BYTES = 4 * 10**9
MAX_FILE_BYTES = 100 * 10**6
MAX_RUNS = MAX_KEPT_FILES = 200_000

FORMAT_FILE = "format.json"
PLAN_FILE = re.compile(r"sweeps/[a-z0-9_-]+/plan\.json")
RESULT_FILE = re.compile(r"runs/[0-9a-f]{2}/(?P<id>[0-9a-f]{20})\.(?P<state>done|diverged)\.jsonl")
_FILES = (PLAN_FILE, RESULT_FILE, KEPT_FILE)

#: Python reads other compressions without a bound on their memory.
_COMPRESSIONS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def write_pack(
    out: Path,
    plan: Plan,
    results: Iterable[tuple[str, Result]],
    kept: Iterable[tuple[KeptFile, bytes]] = (),
) -> None:
    """Takes each run's id and result, and then the kept files. The same give the same bytes."""
    with replacing(out) as file:
        with zipfile.ZipFile(file, "w") as archive:

            def add(name: str, content: bytes) -> None:
                entry = zipfile.ZipInfo(name)  # with a fixed date
                entry.external_attr = 0o644 << 16
                archive.writestr(entry, content, zipfile.ZIP_DEFLATED)

            add(FORMAT_FILE, json.dumps({"format": FORMAT}).encode())
            add(
                f"sweeps/{folder_name(plan.origin.name)}/plan.json", plan.model_dump_json().encode()
            )
            for run_id, result in results:
                add(f"runs/{run_id[:2]}/{run_id}.{result.state}.jsonl", result.encode())
            for each, content in kept:
                add(each.name, content)
                _check_size(out, file.tell())
        _check_size(out, file.tell())
        _check_entries(out, archive.infolist())


class Pack:
    """Raises InputError for a file that is not a pack, or is past a limit."""

    def __init__(self, file: Path, archive: zipfile.ZipFile) -> None:
        self._file, self._archive = file, archive
        # A folder's entry is harmless, and tools add them when a pack is zipped again.
        entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
        _check_entries(file, entries)
        self.names = [entry.filename for entry in entries]
        if self.read(FORMAT_FILE).strip() != json.dumps({"format": FORMAT}).encode():
            raise InputError(f"{file} is not in format {FORMAT}; a newer dgbench may read it")

    def read(self, name: str) -> bytes:
        with _reading(self._file), self._archive.open(name) as entry:
            # With a size given, an entry that understates its own cannot fill the memory.
            return entry.read(self._archive.getinfo(name).file_size + 1)


@contextmanager
def open_pack(file: Path) -> Iterator[Pack]:
    with _reading(file):
        _check_size(file, file.stat().st_size)
        archive = zipfile.ZipFile(file)
    with archive:
        yield Pack(file, archive)


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except _ZIP_ERRORS as error:
        raise InputError(f"{file} cannot be read as a pack: {error}") from error


def _check_size(file: Path, size: int) -> None:
    if size > MAX_PACK_BYTES:
        raise InputError(f"{file}: a pack can have at most {MAX_PACK_BYTES:,} bytes")


def _check_entries(file: Path, entries: list[zipfile.ZipInfo]) -> None:
    kept = sum(bool(KEPT_FILE.fullmatch(entry.filename)) for entry in entries)
    if kept > MAX_KEPT_FILES:
        raise InputError(f"{file}: a pack can have at most {MAX_KEPT_FILES:,} kept files")
    if len(entries) - kept > MAX_RUNS + 2:
        raise InputError(f"{file}: a pack can have at most {MAX_RUNS:,} runs")
    seen = set()
    for entry in entries:
        name = entry.filename
        if not (name == FORMAT_FILE or any(each.fullmatch(name) for each in _FILES)):
            raise InputError(f"{file} is not a pack: {name[:200]!r} is no plan or result")
        if name in seen:
            raise InputError(f"{file} is not a pack: it holds {name} twice")
        if entry.compress_type not in _COMPRESSIONS:
            raise InputError(f"{file} is not a pack: {name} is not compressed with deflate")
        if entry.file_size > MAX_FILE_BYTES:
            raise InputError(
                f"{file}: {name} has {entry.file_size:,} bytes, and a file in a pack can have at "
                f"most {MAX_FILE_BYTES:,}"
            )
        seen.add(name)
    if sum(entry.file_size for entry in entries) > MAX_UNPACKED_BYTES:
        raise InputError(f"{file}: unpacked, a pack can have at most {MAX_UNPACKED_BYTES:,} bytes")
    if FORMAT_FILE not in seen or sum(bool(PLAN_FILE.fullmatch(name)) for name in seen) != 1:
        raise InputError(f"{file} is not a pack: it should hold {FORMAT_FILE} and one plan")
