"""The part of a Python file that a class depends on, without comments, docstrings or layout."""

import ast
import functools
import sys
from collections.abc import Callable, Iterable

from dgbench.seeds import digest

_Definition = ast.FunctionDef | ast.ClassDef
#: Top-level names in a file. None stands for the whole file.
Names = tuple[str, ...] | None
_WITHOUT_EFFECTS = {*sys.stdlib_module_names, "dgbench", "numpy", "pandas", "torch", "torchvision"}
#: Any other decorator may register the definition somewhere.
_PLAIN_DECORATORS = {"dataclass", "cache", "lru_cache", "contextmanager", "no_grad", "enable_grad"}
_FINDS_DEFINITIONS = {"globals", "eval", "exec", "sys.modules"}
_FINDS_MODULES = {"__import__", "import_module", "importlib.import_module", "sys.modules"}


@functools.lru_cache(maxsize=1024)
def statements_for(source: bytes, names: Names) -> tuple[ast.stmt, ...]:
    """The statements that these names need. Those that may have an effect are always among them."""
    tree = _without_docstrings(ast.parse(source))
    body = [statement for statement in tree.body if not _is_main_block(statement)]
    if names is None:
        return tuple(body)
    needed = _reachable(body, {*names, *_imported_for_effects(tree)}, _names_without_effect)
    return tuple(body if _mentions(needed, _FINDS_DEFINITIONS) else needed)


@functools.lru_cache(maxsize=1024)
def first_statements_for(source: bytes, names: Names) -> tuple[ast.stmt, ...]:
    """The statements that `source_hash` covers. Never change what this returns."""
    body = _without_docstrings(ast.parse(source)).body
    return tuple(body if names is None else _reachable(body, set(names), _defined_names))


def finds_modules_by_name(statements: Iterable[ast.stmt]) -> bool:
    return _mentions(statements, _FINDS_MODULES)


@functools.lru_cache(maxsize=1024)
def hash_for(source: bytes, names: Names) -> str:
    try:
        return digest(_plain(statements_for(source, names)))[:12]
    except (SyntaxError, ValueError, RecursionError):
        return digest(source.hex())[:12]


def top_package(module: str) -> str:
    return module.partition(".")[0]


def _is_main_block(statement: ast.stmt) -> bool:
    is_if = isinstance(statement, ast.If) and not statement.orelse
    return is_if and ast.unparse(statement).startswith("if __name__ == '__main__':")


def _mentions(statements: Iterable[ast.stmt], dotted_names: set[str]) -> bool:
    for node in (node for statement in statements for node in ast.walk(statement)):
        match node:
            case ast.Name(name) if name in dotted_names:
                return True
            case ast.Attribute(ast.Name(owner), name) if f"{owner}.{name}" in dotted_names:
                return True
    return False


def _imported_for_effects(tree: ast.Module) -> set[str]:
    """Each `import x` that nothing refers to."""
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


def _reachable(
    statements: list[ast.stmt], wanted: set[str], names_of: Callable[[ast.stmt], set[str] | None]
) -> list[ast.stmt]:
    """Drops what `wanted` does not use, directly or not. `names_of` is None for what must stay."""
    bound = list(map(names_of, statements))
    while True:
        kept = [s for s, b in zip(statements, bound, strict=True) if b is None or b & wanted]
        used = {node.id for s in kept for node in ast.walk(s) if isinstance(node, ast.Name)}
        if used <= wanted:
            return kept
        wanted = wanted | used


def _names_without_effect(statement: ast.stmt) -> set[str] | None:
    """The names that a statement binds, if it does nothing else."""
    match statement:
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            acts = any(isinstance(node, ast.Call | ast.NamedExpr) for node in ast.walk(statement))
            return None if acts else {name}
        case ast.FunctionDef() | ast.ClassDef():
            used = (ast.unparse(each).partition("(")[0] for each in statement.decorator_list)
            if {each.rpartition(".")[2] for each in used} <= _PLAIN_DECORATORS:
                return {statement.name}
    return _defined_names(statement)


def _defined_names(statement: ast.stmt) -> set[str] | None:
    if isinstance(statement, _Definition):
        # Keep decorated definitions, except our hooks: a decorator may register them somewhere.
        registered = statement.decorator_list and not statement.name.startswith("dgbench_")
        return None if registered else {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom) and statement.names[0].name != "*":
        return {alias.asname or top_package(alias.name) for alias in statement.names}
    return None
