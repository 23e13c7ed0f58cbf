"""Lets two plugin files import different modules of one name, such as two forks of DomainBed."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from dgbench import module_files

#: What plugin files have added to `sys.modules`, and what each has added to `sys.path`.
_modules: dict[str, ModuleType] = {}
_folders: dict[str, Path] = {}
#: Where each of `_modules` was found. A package without an __init__.py would answer by the
#: present `sys.path`.
_places: dict[str, object] = {}


@contextmanager
def own_imports(plugin_file: Path) -> Iterator[dict[str, ModuleType]]:
    """Inside, the folders that other plugin files put on `sys.path` are searched last.

    A module that an earlier file imported is shared only if this file would import the same one.
    Afterwards, the dict has the user's modules that were imported.
    """
    others = [folder for folder in sys.path if _folders.get(folder, plugin_file) != plugin_file]
    sys.path[:] = own = [folder for folder in sys.path if folder not in others]
    hidden = {
        name: sys.modules.pop(name) for name, m in _modules.items() if sys.modules.get(name) is m
    }
    before, finder, imported = set(sys.modules), _Finder(hidden, others), dict[str, ModuleType]()
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    try:
        yield imported
    finally:
        sys.meta_path.remove(finder)
        _folders.update({folder: plugin_file for folder in sys.path if folder not in own})
        imported |= {n: sys.modules[n] for n in sys.modules.keys() - before if _is_users(n)}
        _places.update(
            {n: _place(getattr(m, "__spec__", None)) for n, m in imported.items() if n == _top(n)}
        )
        sys.path.extend(folder for folder in others if folder not in sys.path)
        taken = set(map(_top, imported))
        _modules.clear()
        _modules.update({name: m for name, m in hidden.items() if _top(name) not in taken})
        _modules.update(imported)
        sys.modules.update(_modules)


class _Finder(MetaPathFinder, Loader):
    def __init__(self, hidden: dict[str, ModuleType], last_folders: list[str]) -> None:
        self._hidden, self._last_folders = hidden, last_folders

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is not None:
            return None
        # In one search, a package with an __init__.py would beat an earlier one without.
        spec = PathFinder.find_spec(name) or PathFinder.find_spec(name, self._last_folders)
        earlier = getattr(self._hidden.get(name), "__spec__", None)
        # A hidden module that is not on the path came from another finder, and is the same.
        is_same = name in self._hidden and (not spec or _place(spec) == _places.get(name))
        return ModuleSpec(name, self, origin=earlier and earlier.origin) if is_same else spec

    def exec_module(self, module: ModuleType) -> None:
        """An import returns what is in `sys.modules` after this call."""
        sys.modules.update({n: m for n, m in self._hidden.items() if _top(n) == module.__name__})


def _place(spec: ModuleSpec | None) -> object:
    """A package without an __init__.py is known by the folder that comes first."""
    return spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))


def _is_users(name: str) -> bool:
    place = _place(getattr(sys.modules.get(_top(name)), "__spec__", None))
    is_ours = _top(name) in ("dgbench", "dgbench_plugins") or name.startswith("dgbench_plugin_")
    return isinstance(place, str) and not is_ours and not module_files.is_library(name, place)


def _top(name: str) -> str:
    return name.partition(".")[0]
