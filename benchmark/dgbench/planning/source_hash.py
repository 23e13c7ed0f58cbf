"""A hash of the code behind a class, to notice that stored runs came from an earlier version."""

import ast
import sys
from collections.abc import Iterable
from pathlib import Path

from dgbench import module_files
from dgbench.given_classes.code_hash import RECORDED, CodeHash, code_hash
from dgbench.seeds import digest

_Definition = ast.FunctionDef | ast.ClassDef
_SKIPPED = {"dgbench", *sys.stdlib_module_names}


def source_hash(*classes: type) -> str:
    """Hashes the classes, their bases, what they use from their files, and what they import.

    Comments, docstrings, layout, unrelated classes in the same file, dgbench itself and
    installed libraries are left out. A class that has no file is hashed as it is in memory.
    """
    roots: dict[str, set[str]] = {}
    in_memory = [found for cls in classes if (found := _hash_in_memory(cls))]
    for cls in classes:
        for base in cls.__mro__:
            if (top := _package(base.__module__)) not in _SKIPPED and top != "torch":
                roots.setdefault(base.__module__, set()).add(base.__qualname__.partition(".")[0])
    packages = {_package(name) for name in roots}
    # None means the whole module: it was imported, so any part of it may be used.
    queue: list[tuple[str, Path, set[str] | None]] = [
        (name, Path(getattr(sys.modules.get(name), "__file__", None) or ""), wanted)
        for name, wanted in roots.items()
    ]
    imported: set[str] = set()
    code = [each.digest for each in in_memory]

    def follow(dotted_names: Iterable[str]) -> None:
        for other, other_file in map(module_files.locate, dotted_names):
            if other_file and other not in imported and _package(other) not in _SKIPPED:
                imported.add(other)
                queue.append((other, other_file, None))

    follow(name for each in in_memory for name in each.imported)
    while queue:
        name, file, wanted = queue.pop()
        if file.suffix != ".py" or not file.is_file():
            continue
        if module_files.is_library(name, file) and _package(name) not in packages:
            continue
        statements = _without_docstrings(ast.parse(file.read_bytes())).body
        if wanted is not None:
            statements = _reachable(statements, wanted)
        code.append("\n".join(map(ast.unparse, statements)))
        package = name if file.name == "__init__.py" else name.rpartition(".")[0]
        follow(module_files.imported_names(statements, package))
    return digest(sorted(code))[:12]


def _hash_in_memory(cls: type) -> CodeHash | None:
    if cls in RECORDED:
        return RECORDED[cls]
    has_file = hasattr(sys.modules.get(cls.__module__), "__file__")
    return None if has_file and cls.__module__ != "__main__" else code_hash(cls)


def _package(module: str) -> str:
    return module.partition(".")[0]


def _without_docstrings(tree: ast.Module) -> ast.Module:
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | _Definition) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    return tree


def _reachable(statements: list[ast.stmt], wanted: set[str]) -> list[ast.stmt]:
    """Drops the definitions and imports that `wanted` does not use, directly or indirectly."""
    bound = [_droppable_names(statement) for statement in statements]
    while True:
        kept = [s for s, b in zip(statements, bound, strict=True) if b is None or b & wanted]
        used = {node.id for s in kept for node in ast.walk(s) if isinstance(node, ast.Name)}
        if used <= wanted:
            return kept
        wanted = wanted | used


def _droppable_names(statement: ast.stmt) -> set[str] | None:
    if isinstance(statement, _Definition):
        # Keep decorated definitions, except our hooks: a decorator may register them somewhere.
        registered = statement.decorator_list and not statement.name.startswith("dgbench_")
        return None if registered else {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom) and statement.names[0].name != "*":
        return {alias.asname or _package(alias.name) for alias in statement.names}
    return None
