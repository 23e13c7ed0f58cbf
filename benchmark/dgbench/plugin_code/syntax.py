"""The part of a Python file that a class depends on, without comments, docstrings or layout."""

import ast
import functools
import sys

from dgbench.seeds import digest

_Definition = ast.FunctionDef | ast.ClassDef
#: Top-level names in a file. None stands for the whole file.
Names = tuple[str, ...] | None
_WITHOUT_EFFECTS = {*sys.stdlib_module_names, "dgbench", "numpy", "pandas", "torch", "torchvision"}


@functools.lru_cache(maxsize=1024)
def statements_for(source: bytes, names: Names, with_effects: bool) -> tuple[ast.stmt, ...]:
    """The statements that these names need. Those that define nothing are always among them.

    `with_effects` keeps an `import x` that nothing refers to, since it is there for its effects.
    """
    tree = _without_docstrings(ast.parse(source))
    if names is None:
        return tuple(tree.body)
    return tuple(_reachable(tree.body, {*names, *(_unused_imports(tree) if with_effects else ())}))


@functools.lru_cache(maxsize=1024)
def hash_for(source: bytes, names: Names) -> str:
    try:
        return digest(_plain(statements_for(source, names, True)))[:12]
    except (SyntaxError, ValueError, RecursionError):
        return digest(source.hex())[:12]


def top_package(module: str) -> str:
    return module.partition(".")[0]


def _unused_imports(tree: ast.Module) -> set[str]:
    imported = {
        alias.asname or top_package(alias.name)
        for statement in tree.body
        if isinstance(statement, ast.Import)
        for alias in statement.names
        if top_package(alias.name) not in _WITHOUT_EFFECTS
    }
    return imported - {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _plain(node: object) -> object:
    """Leaves out empty fields, since a new version of Python adds such fields to old syntax."""
    if isinstance(node, ast.AST):
        fields = {k: _plain(v) for k, v in ast.iter_fields(node) if v is not None and v != []}
        return [type(node).__name__, fields]
    return list(map(_plain, node)) if isinstance(node, list | tuple) else ascii(node)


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
        return {alias.asname or top_package(alias.name) for alias in statement.names}
    return None
