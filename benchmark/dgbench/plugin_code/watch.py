"""Sees which files outside code executes and reads, through Python's audit events.

So it does not matter how a helper is imported, or which library opens a file. Only a file that
native code opens by itself goes unseen.
"""

import functools
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any

import platformdirs

from dgbench import module_files
from dgbench.plugin_code.planned import BUILT_INS
from dgbench.plugin_code.records import ABSENT, PluginCode, hash_on_disk

#: A dataset may read a million files, which its fingerprint covers.
MOST_FILES_READ = 100
_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", "/run", "/usr/share")

#: Our own audit event, with the path of a file that native code writes.
_WRITE = "dgbench.write"
_EVENTS = {"exec", "open", "os.rename", _WRITE}

_active: list["Watcher"] = []
_hook_state = threading.local()


class Watcher:
    def __init__(self, is_needed: bool = True) -> None:
        self._is_needed = is_needed
        #: Each Python file's source, as it was when it ran.
        self.executed: dict[Path, bytes] = {}
        #: Each other file's hash, as it was when it was first opened.
        self.read: dict[Path, str] = {}
        self._written: set[Path] = set()
        #: The plugins' own packages, which count even if they are installed like libraries.
        self._packages: set[Path] = set()

    def add_packages(self, plugins: Iterable[PluginCode]) -> None:
        for plugin in (each for each in plugins if each.file):
            top = Path(plugin.folder, plugin.file)
            while (top.parent / "__init__.py").is_file() and top.parent != top:
                top = top.parent
            self._packages.add(top)

    @contextmanager
    def watching(self) -> Iterator[None]:
        if self._is_needed:
            _add_hook()
        _active.append(self)
        try:
            yield
        finally:
            _active.pop()

    def is_outside(self, file: Path) -> bool:
        """False for the files of Python, of dgbench and of installed libraries."""
        if _is_dgbench(file):
            return False
        is_library = module_files.is_library_file(file)
        return not is_library or any(map(file.is_relative_to, self._packages))

    def may_be_stale_bytecode(self, opened: object) -> bool:
        """Python itself misses an edit that keeps the file's size, within the same second."""
        if isinstance(opened, str) and opened.endswith(".pyc"):
            with suppress(OSError, ValueError):
                source = _resolved(importlib.util.source_from_cache(opened))
                if self.is_outside(source):
                    return source.stat().st_ctime_ns >= Path(opened).stat().st_mtime_ns
        return False

    def _saw_exec(self, file: Path) -> None:
        if file not in self.executed and self.is_outside(file) and file.is_file():
            self.executed[file] = file.read_bytes()

    def _saw_open(self, name: str, flags: int, frame: FrameType | None) -> None:
        if not self._is_for_outside_code(frame):
            return
        file = Path(name).resolve()
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._saw_write(file)
        elif len(self.read) < MOST_FILES_READ and file not in self.read:
            is_input = file not in self._written and not _is_system_file(file)
            if is_input and self.is_outside(file) and (found := hash_on_disk(file)):
                self.read[file] = found

    def _saw_write(self, file: Path) -> None:
        """It is a log or a cache, and not an input."""
        self._written.add(file)
        self.read.pop(file, None)

    def _is_for_outside_code(self, frame: FrameType | None) -> bool:
        """True if outside code opens the file, itself or by calling a library."""
        while frame:
            name = frame.f_code.co_filename
            if name.startswith("<frozen importlib") or _is_dgbench(_resolved(name)):
                return False
            if not name.startswith("<frozen") and self.is_outside(_resolved(name)):
                return True
            frame = frame.f_back
        return False

    def inputs(self, folders: Iterable[Path]) -> dict[Path, str]:
        """The files that were read. An absent one counts only in the plugins' own folders."""
        near = list(folders)
        return {
            file: found
            for file, found in list(self.read.items())
            if file not in self.executed
            and (found != ABSENT or any(map(file.is_relative_to, near)))
        }


def announcing_writes(save: Callable[..., None]) -> Callable[..., None]:
    """Wraps `torch.save`, which writes through native code, while `torch.load` reads in Python."""

    @functools.wraps(save)
    def announcing(obj: object, f: object, *arguments: object, **keywords: object) -> None:
        if isinstance(f, str | os.PathLike):
            sys.audit(_WRITE, f)
        save(obj, f, *arguments, **keywords)

    return announcing


@functools.cache  # a hook cannot be removed, so there is only ever one
def _add_hook() -> None:
    sys.addaudithook(_hook)


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not _active or getattr(_hook_state, "is_busy", False):
        return
    _hook_state.is_busy = True  # the watcher opens files too
    try:
        if event == "open" and _active[-1].may_be_stale_bytecode(arguments[0]):
            raise OSError  # so Python compiles the source again
        with suppress(OSError, ValueError):
            if event == "exec":
                _active[-1]._saw_exec(_resolved(getattr(arguments[0], "co_filename", "")))
            elif event == _WRITE:
                _active[-1]._saw_write(Path(os.fsdecode(arguments[0])).resolve())
            elif event == "os.rename":
                _active[-1]._saw_open(os.fsdecode(arguments[1]), os.O_WRONLY, sys._getframe(1))
            elif not isinstance(arguments[0], int):
                _active[-1]._saw_open(os.fsdecode(arguments[0]), arguments[2], sys._getframe(1))
    finally:
        _hook_state.is_busy = False


@functools.cache
def _resolved(name: str) -> Path:
    return Path(name).resolve()


@functools.cache
def _is_dgbench(file: Path) -> bool:
    specs = map(importlib.util.find_spec, ("dgbench", BUILT_INS))
    return any(file.is_relative_to(_resolved(s.origin or "").parent) for s in specs if s)


def _is_system_file(file: Path) -> bool:
    """True for what libraries read for themselves, such as their caches."""
    folders: list[str | Path] = [*_SYSTEM_FOLDERS, platformdirs.user_cache_path().resolve()]
    is_compiled = any(part.startswith(("torchinductor_", "__pycache__")) for part in file.parts)
    return is_compiled or any(map(file.is_relative_to, folders))
