"""What is worked out from data once and kept. It can be deleted at any time."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import platformdirs
from numpy.typing import NDArray

from dgbench.files import replacing
from dgbench.seeds import digest


def folder() -> Path:
    """Not the data directory, which is often shared and read-only."""
    return Path(os.environ.get("DGBENCH_CACHE") or platformdirs.user_cache_path("dgbench-derived"))


def array(kind: str, key: object, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    """`compute()`, or what it gave before for this key. Of several processes, one computes it."""
    path = _path(kind, key)
    if (found := _read(path)) is not None:
        return found
    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):  # without a cache, the work is only repeated
            held.enter_context(_lock(path))
        found = _read(path)
        return _write(path, compute()) if found is None else found


def fill(kind: str, key: object, compute: Callable[[], NDArray[Any]]) -> None:
    """Computes it unless another process has or is doing so, so that workers share a long job."""
    path = _path(kind, key)
    with ExitStack() as held:
        try:
            held.enter_context(_lock(path).acquire(blocking=False))
        except (OSError, NotImplementedError):
            return
        if not path.exists():
            _write(path, compute())


def _path(kind: str, key: object) -> Path:
    return folder() / kind / f"{digest(key)[:32]}.npy"


def _lock(path: Path) -> filelock.BaseFileLock:
    path.parent.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(path.with_suffix(".lock"))


def _read(path: Path) -> NDArray[Any] | None:
    try:
        return np.asarray(np.load(path, allow_pickle=False))
    except (OSError, ValueError, EOFError):
        return None


def _write(path: Path, values: NDArray[Any]) -> NDArray[Any]:
    with suppress(OSError), replacing(path) as file:
        np.save(file, values, allow_pickle=False)
    return values
