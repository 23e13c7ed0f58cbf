"""Turns a sweep that is given as a dict into the text of a sweep file, and the files beside it."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import tomli_w

from dgbench import names
from dgbench.api.space import Choice, Fixed, LogUniform, Uniform
from dgbench.errors import InputError, blaming, under_key
from dgbench.given_classes.capture import capture
from dgbench.planning.plan import Origin
from dgbench.planning.python_inputs import PythonInputs
from dgbench.planning.sweep_file import MAX_BYTES, MAX_NESTING, SweepFile, Table
from dgbench.registry import KINDS, Registry, kind_of


def origin_of(
    sweep: Mapping[str, Any], name: str | None, folder: Path, warn: Callable[[str], None]
) -> Origin:
    """Writes the sweep's data and classes in `folder`. The default name lists its datasets."""
    converter = _Converter()
    table: Table = converter.plain(sweep)
    files = SweepFile.parse(table, Path.cwd()).plugins
    registry = Registry([*(file.resolve() for file in files), *converter.classes.values()])
    with under_key("plugins"):
        registry.require_files()
    data_files = {}
    for label, options in table.get(names.find("dataset", table) or "dataset", {}).items():
        if label in converter.data:
            with under_key("dataset", label):
                data_files[label] = _save(converter.data[label], label, options, registry, folder)
    captured, pickle = capture(converter.classes.values(), warn), None
    if captured.pickle:
        (folder / "classes.pkl").write_bytes(captured.pickle)
        pickle = _name_by_content(folder / "classes.pkl", folder)
    inputs = PythonInputs(
        working_folder=str(Path.cwd()),
        folder=str(folder),
        data_files=data_files,
        imported={reference: kind_of(cls) for reference, cls in captured.imported.items()},
        pickled={cls.__name__: kind_of(cls) for cls in captured.copied},
        pickle=pickle,
        module_folders=captured.module_folders,
    )
    inputs.trust_pickle()
    if len((text := tomli_w.dumps(table)).encode()) > MAX_BYTES:
        raise InputError(f"without its data, a sweep can have at most {MAX_BYTES:,} bytes")
    datasets = table[names.match("datasets", table, "key")]
    return Origin(name=name or "+".join(datasets), text=text, python=inputs)


def as_overrides(changes: Mapping[str, Any]) -> list[str]:
    """Converts dotted keys or nested dicts to KEY=VALUE overrides."""
    converter = _Converter()
    overrides = []
    for key, value in changes.items():
        with under_key("set", key):
            plain = converter.plain(value, (key,))
            if converter.classes:
                raise InputError("a class of your own belongs in the sweep's dict itself")
            overrides.append(f"{key}={_inline(plain)}")
    return overrides


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_inline(k)} = {_inline(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").strip()


class _Converter:
    """Makes plain TOML values, and collects the classes and data that TOML cannot hold."""

    def __init__(self) -> None:
        self.classes: dict[tuple[str, str], type] = {}
        #: By dataset label.
        self.data: dict[str, object] = {}

    @cached_property
    def _installed(self) -> Registry:
        return Registry()

    def plain(self, value: Any, at: tuple[str, ...] = ()) -> Any:
        if len(at) > MAX_NESTING:
            raise InputError(f"lists and dicts can be nested at most {MAX_NESTING} deep")
        if isinstance(value, type):
            return self._name_of(value)
        if isinstance(value, Mapping):
            return self._table(value, at)
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Fixed | Choice | Uniform):
            return _search(value)
        if hasattr(value, "tolist"):  # NumPy's numbers and arrays, and pandas' columns
            value = value.tolist()
        if isinstance(value, bool | int | float | str):
            return value
        if not isinstance(value, Sequence) or isinstance(value, bytes):
            raise InputError(
                f"should be text, a number, a list, a dict or a class, not {type(value).__name__}"
            )
        items = [self.plain(item, (*at, "")) for item in value]
        if [part.casefold() for part in at] == ["plugins"]:
            return [name for name, item in zip(items, value, strict=True) if not callable(item)]
        return items

    def _table(self, given: Mapping[Any, Any], at: tuple[str, ...]) -> Table:
        """A key whose value is None is left out, and so has its default."""
        table = {}
        is_dataset = len(at) == 2 and at[0].casefold() == "dataset"
        for typed, value in given.items():
            key = self._name_of(typed) if isinstance(typed, type) else str(typed)
            if is_dataset and key.casefold() == "data" and _is_data(value):
                self.data[at[1]] = value
            elif value is not None:
                with under_key(key):
                    table[key] = self.plain(value, (*at, key))
        return table

    def _name_of(self, cls: type) -> str:
        """The class's name in the sweep. An installed class uses its registered name."""
        kind = kind_of(cls)
        if name := self._installed.name_of(kind, cls):
            return name
        if self._installed.has(kind, cls.__name__):
            raise InputError(f"an installed {kind} is called {cls.__name__} too; rename your class")
        if self.classes.setdefault((kind, cls.__name__), cls) is not cls:
            raise InputError(
                f"two different subclasses of {KINDS[kind][1]} are called {cls.__name__}. Rename "
                "one or, if the class was defined again, use the new one everywhere"
            )
        return cls.__name__


def _is_data(value: object) -> bool:
    """True for arrays and tables. A plugin may also have an ordinary option called `data`."""
    if isinstance(value, Mapping):
        return any(
            hasattr(each, "__len__") and not isinstance(each, str) for each in value.values()
        )
    return hasattr(value, "shape") and bool(value.shape)


def _search(declared: Fixed | Choice | Uniform) -> object:
    if isinstance(declared, Fixed):
        return declared.default
    if isinstance(declared, Choice):
        return {"choice": declared.values, "default": declared.default}
    kind = "log_uniform" if isinstance(declared, LogUniform) else "uniform"
    return {kind: [declared.low, declared.high], "default": declared.default}


def _save(data: object, label: str, options: Table, registry: Registry, folder: Path) -> str:
    if names.find("path", options):
        raise InputError("give either `data` or `path`")
    kind = options.get(names.find("kind", options) or "kind", label)
    if not (isinstance(kind, str) and registry.has("dataset", kind)):
        raise InputError(names.unknown(str(kind), registry.names("dataset"), "dataset"), "kind")
    with under_key("data"), blaming(kind), tempfile.TemporaryDirectory(dir=folder) as scratch:
        file = registry.load("dataset", kind).save_data(data, options, Path(scratch))
        return _name_by_content(file, folder)


def _name_by_content(file: Path, folder: Path) -> str:
    with file.open("rb") as opened:
        name = hashlib.file_digest(opened, "sha256").hexdigest() + file.suffix
    file.replace(folder / name)
    return name
