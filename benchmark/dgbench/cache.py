"""A disk cache of arrays computed from data. It can be deleted at any time."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Literal

import filelock
import numpy as np
import platformdirs
from numpy.typing import NDArray

from dgbench.errors import MachineError
from dgbench.files import replacing
from dgbench.seeds import digest


def folder() -> Path:
    """The cache's folder. It is not the data directory, which is often shared and read-only."""
    return Path(os.environ.get("DGBENCH_CACHE") or platformdirs.user_cache_path("dgbench-derived"))


def array(kind: str, key: object, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    """Returns the cached array for this key, or computes it. Only one process computes it."""
    path = _path(kind, key)
    if (found := _read(path)) is not None:
        return found
    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):  # without a cache, the work is only repeated
            held.enter_context(_lock(path))
        found = _read(path)
        return _write(path, compute()) if found is None else found


def mapped(kind: str, key: object, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    """Like `array`, but memory-mapped, for large arrays: processes share the file's pages."""
    path = _path(kind, key)
    if (found := _read(path, "r")) is None:
        array(kind, key, compute)
        found = _read(path, "r")
    if found is None:
        raise MachineError(
            f"{path.parent} is full or cannot be written. Name another folder in DGBENCH_CACHE, "
            "or set image_cache = false"
        )
    return found


def has(kind: str, key: object) -> bool:
    return _path(kind, key).exists()


def fill(kind: str, key: object, compute: Callable[[], NDArray[Any]]) -> None:
    """Computes and caches an array, unless another process has done so or is doing so.

    It does not wait, so workers can share the parts of a long job.
    """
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


def _read(path: Path, mapping: Literal["r"] | None = None) -> NDArray[Any] | None:
    try:
        return np.asarray(np.load(path, mapping, allow_pickle=False))
    except (OSError, ValueError, EOFError):
        return None


def _write(path: Path, values: NDArray[Any]) -> NDArray[Any]:
    with suppress(OSError), replacing(path) as file:
        np.save(file, values, allow_pickle=False)
    return values
