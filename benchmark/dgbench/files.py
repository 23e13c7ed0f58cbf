"""Atomic file operations: if the process is killed, a file has its old or its new content."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

#: The errors from reading a deleted file. NFS gives ESTALE if another machine deleted it.
GONE = (errno.ENOENT, errno.ENOTDIR, errno.ESTALE)


@contextmanager
def replacing(path: Path, staging: Path | None = None, sync: bool = True) -> Iterator[BinaryIO]:
    """Yields a temporary file, in `staging` or beside `path`, that then becomes `path`."""
    if staging is None:
        path.parent.mkdir(parents=True, exist_ok=True)
    temporary = (staging or path.parent) / f".{secrets.token_hex(8)}.tmp"
    try:
        with temporary.open("xb") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def names_in(folder: Path) -> list[str]:
    """The sorted names in a folder, without temporary and hidden files. [] if it does not exist."""
    try:
        names = os.listdir(folder)  # noqa: PTH208 (no Path object for each of a million runs)
    except OSError as error:
        if error.errno not in GONE:
            raise
        return []
    return sorted(name for name in names if not name.startswith("."))


def free_bytes(path: Path) -> int:
    """On the disk that `path` is on, or would be created on. A quota may allow less."""
    return shutil.disk_usage(next(each for each in (path, *path.parents) if each.exists())).free
