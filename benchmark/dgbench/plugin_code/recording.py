"""Makes a run's `CodeRecord`, from its classes and from what a `Watcher` saw.

Every outside file that ran is in it. Of a file that defines a plugin class, only what the class
needs counts. Of a file that only unrelated classes import, only the statements with effects
count, since they may have changed something for all. Any other file counts whole.
"""

import ast
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from dgbench import module_files
from dgbench.plugin_code import syntax
from dgbench.plugin_code.planned import hash_in_memory, top_level_name
from dgbench.plugin_code.records import CodeRecord, FileRecord, PluginCode
from dgbench.plugin_code.watch import Watcher

_Part = tuple[Path, syntax.Names]


def record_code(
    classes: Mapping[PluginCode, type], entries: Sequence[str], watcher: Watcher
) -> CodeRecord:
    """`entries` are the names of the modules that offer these classes, in order."""
    if not classes:
        return CodeRecord()
    files, modules = _Files(watcher), set(entries)
    own: dict[PluginCode, _Part] = {
        plugin: (Path(plugin.folder, plugin.file), plugin.names)
        for plugin in classes
        if plugin.file
    }
    own_files, roots = {file for file, _ in own.values()}, set(own.values())
    for cls, entry in zip(classes.values(), entries, strict=True):
        used = in_memory.imported if (in_memory := hash_in_memory(cls)) else frozenset()
        modules |= used | {base.__module__ for base in cls.__mro__}
        roots |= _whole(files.of_names(used))
        # A class without a name in its module may come from a hook, with any values.
        if not (in_memory or module_files.is_named(cls)):
            roots |= _whole(files.of_names([entry]))
        for base in cls.__mro__:
            if (file := files.of_module(base.__module__)) and file not in own_files:
                roots.add((file, (top_level_name(base),)))
    packages = {name.rsplit(".", up)[0] for name in modules for up in range(name.count(".") + 1)}
    imported = {file for file, _ in files.with_imports(_whole(files.of_names(packages)))}
    loaded_otherwise = watcher.executed.keys() - imported - own_files
    needed = files.with_imports(roots | _whole(loaded_otherwise))
    if any(syntax.finds_modules_by_name(files.statements(part)) for part in needed):
        needed = files.with_imports(needed | _whole(imported - own_files))
    needed |= {(file, ()) for file in imported - {file for file, _ in needed}}
    needed -= {*own.values(), *(part for part in needed if part[1] and (part[0], None) in needed)}
    inputs = watcher.inputs(Path(plugin.folder) for plugin in classes)
    hashes = {part: files.hash(part) for part in needed}
    hashes |= {(file, None): found for file, found in inputs.items() if file not in imported}
    records = [
        *(FileRecord(role=p.role, path="", names=o[1], hash=files.hash(o)) for p, o in own.items()),
        *sorted((_placed(*each, list(classes)) for each in hashes.items()), key=repr),
    ]
    return CodeRecord(identities={p.role: p.identity for p in classes}, files=tuple(records))


def _whole(files: Iterable[Path]) -> set[_Part]:
    return {(file, None) for file in files}


def _placed(part: _Part, file_hash: str, plugins: Sequence[PluginCode]) -> FileRecord:
    """Gives the file to the plugin whose folder is nearest."""
    file, names = part
    paths = {plugin: os.path.relpath(file, plugin.folder) for plugin in plugins}
    plugin = min(paths, key=lambda each: (paths[each].count(os.pardir), len(paths[each])))
    absolute = "" if file.is_relative_to(plugin.folder) else str(file)
    path = Path(paths[plugin]).as_posix()
    return FileRecord(role=plugin.role, path=path, names=names, hash=file_hash, absolute=absolute)


class _Files:
    """The outside Python files that this process has loaded."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        #: For the relative imports in each file.
        self._packages: dict[Path, str | None] = {}

    def of_module(self, name: str) -> Path | None:
        module = sys.modules.get(name)
        found = vars(module).get("__file__") if hasattr(module, "__dict__") else None
        if not (isinstance(found, str) and found.endswith(".py")) or name == "__main__":
            return None
        file = Path(found).resolve()
        self._packages[file] = vars(module).get("__package__")
        return file if self._watcher.is_outside(file) else None

    def of_names(self, dotted_names: Iterable[str]) -> Iterator[Path]:
        """The last parts of a name may be inside a module."""
        for name in dotted_names:
            while name not in sys.modules and "." in name:
                name = name.rpartition(".")[0]
            if file := self.of_module(name):
                yield file

    def with_imports(self, parts: set[_Part]) -> set[_Part]:
        """These parts, and the whole of each file that they import, directly or not."""
        found, pending = set(parts), list(parts)
        while pending:
            part = pending.pop()
            package = self._packages.get(part[0])
            imports = module_files.imported_names(self.statements(part), package, True)
            new = _whole(self.of_names(imports)) - found
            found |= new
            pending += new
        return found

    def statements(self, part: _Part) -> Sequence[ast.stmt]:
        with suppress(SyntaxError, ValueError):  # it was edited after it was imported
            return syntax.statements_for(self._source(part[0]), part[1])
        return ()

    def hash(self, part: _Part) -> str:
        return syntax.hash_for(self._source(part[0]), part[1])

    def _source(self, file: Path) -> bytes:
        """From the disk only if the file was imported before the watcher began."""
        with suppress(OSError):
            return self._watcher.executed.get(file) or file.read_bytes()
        return b""
