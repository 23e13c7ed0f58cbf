"""Finds changes that were made to a user's modules only in memory, which no worker would see."""

import ast
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from dgbench import module_files


def unsaved_changes(dotted_names: Iterable[str]) -> Iterator[tuple[str, Path]]:
    """In these modules and those that they import: each `module.NAME` that differs, and its file.

    No file is run again, so only constants and replaced functions are compared.
    """
    pending, seen = list(dotted_names), set()
    while pending:
        name, file = module_files.locate(pending.pop())
        if name in seen or name not in sys.modules or not file or file.suffix != ".py":
            continue
        seen.add(name)
        if module_files.is_library(name, file) or name.startswith(("dgbench.", "dgbench_plugins")):
            continue
        with suppress(OSError, SyntaxError):  # a worker reports these
            tree, module = ast.parse(file.read_bytes()), sys.modules[name]
            pending += module_files.imported_names(tree.body, module.__package__)
            yield from ((f"{name}.{each}", file) for each in _differing(tree, module))


def _differing(tree: ast.Module, module: ModuleType) -> Iterator[str]:
    changed_by_the_file = Counter(_assigned(tree))
    for statement in tree.body:
        match statement:
            case ast.FunctionDef(name=name, decorator_list=[]) if not changed_by_the_file[name]:
                code = getattr(vars(module).get(name), "__code__", None)
                if not code or (code.co_name, code.co_filename) != (name, module.__file__):
                    yield name
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=value)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
            ) if changed_by_the_file[name] == 1:
                with suppress(ValueError, TypeError):  # it is not a constant
                    written, now = ast.literal_eval(value), vars(module).get(name)
                    # An empty container is there to be filled.
                    if written not in ([], {}, set()) and written != now:
                        yield name


def _assigned(tree: ast.Module) -> Iterator[str]:
    """Yields a name each time that the file assigns to it, or to an item of it."""
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.Subscript(value=ast.Name(id=name), ctx=ast.Store()):
                yield name
            case ast.Expr(ast.Call(func=ast.Attribute(value=ast.Name(id=name)))):  # X.append(...)
                yield name
