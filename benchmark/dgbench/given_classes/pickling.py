"""Copies classes to other processes, with cloudpickle.

Loading a pickle runs code, and a store may come from anyone. So a pickle is loaded only if this
user's own launch put it in that very place. The record of that is kept outside the store.
"""

import functools
import hashlib
import io
import pickle
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import platformdirs

from dgbench import module_files
from dgbench.errors import InputError, one_line
from dgbench.given_classes.code_hash import RECORDED, CodeHash
from dgbench.seeds import digest

#: Loaded classes are put in this module, where a checkpoint can find them by name.
MODULE = "dgbench_given_classes"
_PYTHON = "{}.{}".format(*sys.version_info)
_LAUNCH_AGAIN = "Launch the sweep again from its script or notebook; finished runs are reused"

_CACHED = type(functools.cache(len))

_trusted_here: set[Path] = set()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.copied: list[type] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _CACHED) and not module_files.is_importable(value.__module__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if type(value) is functools.cached_property:  # in Python 3.11 it holds a lock
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented and len(reduced) > 2:
            self.copied.append(value)
            # cloudpickle's last argument but one is an id. With it, loading in this process would
            # overwrite the user's own class, whose methods would then keep today's globals.
            make, (*arguments, _, extra), *rest = reduced
            return make, (*arguments, None, extra), *rest
        return reduced


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    """cloudpickle would send only the name of a function under `functools.cache`."""
    return functools.lru_cache(**parameters)(function)  # type: ignore[no-any-return]


def dump(hashes: Mapping[type, CodeHash]) -> bytes:
    """Pickles these classes with their hashes."""
    file = io.BytesIO()
    file.write(f"{_PYTHON}\n".encode())
    pickler = _Pickler(file)
    copied = {name for each in hashes.values() for name in each.copied if name in sys.modules}
    with ExitStack() as registered:
        for name in copied - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            registered.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        plain = [(c, h.digest, sorted(h.imported), sorted(h.copied)) for c, h in hashes.items()]
        # `copied` is full by the time that the pickler comes to it.
        pickler.dump((plain, pickler.copied))
    return file.getvalue()


def load(file: Path) -> list[type]:
    """The file's name is its SHA-256. Raises InputError."""
    if not (file.resolve() in _trusted_here or _record_of(file).exists()):
        raise InputError(
            "this sweep's classes are stored as a pickle, which could run any code. It is loaded "
            f"only by the user who launched it, in the store where that was. {_LAUNCH_AGAIN}"
        )
    try:
        content = file.read_bytes()
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. {_LAUNCH_AGAIN}") from error
    if hashlib.sha256(content).hexdigest() != file.stem:
        raise InputError(f"{file} has changed since the launch. {_LAUNCH_AGAIN}")
    python, _, pickled = content.partition(b"\n")
    if python.decode() != _PYTHON:
        raise InputError(
            f"this sweep's classes need Python {python.decode()}, and this is {_PYTHON}. "
            f"{_LAUNCH_AGAIN}"
        )
    try:
        plain, copied = pickle.loads(pickled)
    except Exception as error:
        raise InputError(f"this sweep's classes cannot be loaded: {one_line(error)}") from error
    module = sys.modules[MODULE] = ModuleType(MODULE)
    module.__file__ = str(file)
    for cls in copied:
        cls.__module__ = MODULE
        vars(module)[cls.__qualname__] = cls
    for cls, its_digest, imported, modules in plain:
        RECORDED[cls] = CodeHash(its_digest, frozenset(imported), frozenset(modules))
    return [cls for cls, *_ in plain]


def trust_in_this_process(file: Path) -> None:
    _trusted_here.add(file.resolve())


def trust_from_now_on(file: Path) -> None:
    trust_in_this_process(file)
    with suppress(OSError):  # without the record, only Python can resume the sweep
        _record_of(file).parent.mkdir(parents=True, exist_ok=True)
        _record_of(file).touch()


def _record_of(file: Path) -> Path:
    return platformdirs.user_state_path("dgbench") / "own-pickles" / digest(str(file.resolve()))
