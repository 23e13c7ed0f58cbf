"""A hash of the code behind a class, to notice that stored runs came from an earlier version."""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from dgbench.seeds import digest

_Definition = ast.FunctionDef | ast.ClassDef


def source_hash(*classes: type) -> str:
    """Covers the classes, their bases, what they use from their files, and their own imports.

    Comments, docstrings, layout, unrelated classes in the same file, dgbench itself and
    installed libraries are left out.
    """
    roots: dict[str, set[str]] = {}
    for cls in classes:
        for base in cls.__mro__:
            if _package(base.__module__) not in {"dgbench", "torch", *sys.stdlib_module_names}:
                roots.setdefault(base.__module__, set()).add(base.__qualname__.partition(".")[0])
    packages = {_package(name) for name in roots}
    code: list[str] = []
    # None stands for a whole module: one that was imported, and may be used for anything.
    queue: list[tuple[str, set[str] | None]] = list(roots.items())
    imported: set[str] = set()
    while queue:
        name, wanted = queue.pop()
        module = sys.modules.get(name)
        file = Path(getattr(module, "__file__", None) or "")
        if module is None or file.suffix != ".py" or not file.is_file():
            continue
        installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
        if installed and _package(name) not in packages:
            continue
        statements = _without_docstrings(ast.parse(file.read_bytes())).body
        if wanted is not None:
            statements = _reachable(statements, wanted)
        code.append("\n".join(map(ast.unparse, statements)))
        for other in set(_imports(statements, module)) - imported:
            imported.add(other)
            if _package(other) not in {"dgbench", *sys.stdlib_module_names}:
                queue.append((other, None))
    return digest(sorted(code))[:12]


def _package(module: str) -> str:
    return module.partition(".")[0]


def _without_docstrings(tree: ast.Module) -> ast.Module:
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | _Definition) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    return tree


def _reachable(statements: list[ast.stmt], wanted: set[str]) -> list[ast.stmt]:
    """Drops the definitions and imports that nothing wanted refers to, however indirectly."""
    bound = [_droppable_names(statement) for statement in statements]
    while True:
        kept = [s for s, b in zip(statements, bound, strict=True) if b is None or b & wanted]
        used = {node.id for s in kept for node in ast.walk(s) if isinstance(node, ast.Name)}
        if used <= wanted:
            return kept
        wanted = wanted | used


def _droppable_names(statement: ast.stmt) -> set[str] | None:
    if isinstance(statement, _Definition):
        # A decorator may register what it decorates, unless that is one of our hooks.
        registered = statement.decorator_list and not statement.name.startswith("dgbench_")
        return None if registered else {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom) and statement.names[0].name != "*":
        return {alias.asname or _package(alias.name) for alias in statement.names}
    return None


def _imports(statements: list[ast.stmt], module: ModuleType) -> Iterator[str]:
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            relative = "." * statement.level + (statement.module or "")
            parent = importlib.util.resolve_name(relative, module.__package__)
            for alias in statement.names:
                submodule = f"{parent}.{alias.name}"
                yield submodule if submodule in sys.modules else parent
