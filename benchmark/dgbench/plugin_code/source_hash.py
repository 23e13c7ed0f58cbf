"""The `source_hash` of an algorithm and its backbone. It is all that the oldest results record.

That hash covers the built-ins that a plugin inherits from or uses. To stay comparable, it is
computed from the built-ins as they were then, which first_built_ins.zip keeps. The zip is never
imported. It is `git archive` of algorithms/, backbones/ and toolkit/ at commit 2f18e43.
"""

import ast
import functools
import sys
import zipfile
from collections.abc import Iterable
from pathlib import Path

from dgbench import module_files
from dgbench.plugin_code.planned import BUILT_INS, hash_in_memory
from dgbench.plugin_code.syntax import Names, first_statements_for, top_package
from dgbench.seeds import digest

_SKIPPED = {"dgbench", *sys.stdlib_module_names}


def source_hash(*classes: type) -> str:
    """Hashes the classes, their bases, what they use from their files, and what they import.

    Never change what it returns: stored results would be marked as outdated.
    """
    roots: dict[str, set[str]] = {}
    in_memory = [found for cls in classes if (found := hash_in_memory(cls))]
    for base in (base for cls in classes for base in cls.__mro__):
        if (top := top_package(base.__module__)) not in _SKIPPED and top != "torch":
            roots.setdefault(base.__module__, set()).add(base.__qualname__.partition(".")[0])
    packages = set(map(top_package, roots))
    queue: list[tuple[str, Path, Names]] = [
        (name, Path(getattr(sys.modules.get(name), "__file__", None) or ""), tuple(sorted(wanted)))
        for name, wanted in roots.items()
    ]
    imported: set[str] = set()
    code = [each.digest for each in in_memory]

    def follow(dotted_names: Iterable[str]) -> None:
        for other, other_file in map(module_files.locate, dotted_names):
            if other_file and other not in imported and top_package(other) not in _SKIPPED:
                imported.add(other)
                queue.append((other, other_file, None))

    follow(name for each in in_memory for name in each.imported)
    while queue:
        name, file, wanted = queue.pop()
        if file.suffix != ".py" or not file.is_file():
            continue
        if module_files.is_library(name, file) and top_package(name) not in packages:
            continue
        is_built_in = top_package(name) == BUILT_INS
        source = _first_built_ins().get(name, b"") if is_built_in else file.read_bytes()
        statements = first_statements_for(source, wanted)
        code.append("\n".join(map(ast.unparse, statements)))
        package = name if file.name == "__init__.py" else name.rpartition(".")[0]
        follow(module_files.imported_names(statements, package))
    return digest(sorted(code))[:12]


def source_hash_if_outside(*classes: type) -> str:
    """Empty if all the classes are built in, since only their versions count."""
    is_built_in = all(top_package(cls.__module__) == BUILT_INS for cls in classes)
    return "" if is_built_in else source_hash(*classes)


@functools.cache
def _first_built_ins() -> dict[str, bytes]:
    """Each module's source, by its name."""
    with zipfile.ZipFile(Path(__file__).with_name("first_built_ins.zip")) as archive:
        return {
            name.removesuffix(".py").removesuffix("/__init__").replace("/", "."): archive.read(name)
            for name in archive.namelist()
        }
