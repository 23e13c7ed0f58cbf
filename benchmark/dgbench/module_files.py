"""Where modules are on disk, and which of them a piece of Python imports."""

import ast
import functools
import importlib.util
import operator
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import FunctionType


def imported_names(
    statements: Iterable[ast.AST], package: str | None = None, with_tops: bool = False
) -> Iterator[str]:
    """Yields the dotted names of all imports, including nested ones.

    The last part of a name may be an object inside a module. `with_tops` adds `a` for `import a.b`.
    """
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
            yield from (a.name.partition(".")[0] for a in node.names if with_tops and not a.asname)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import outside a package
                parent = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), package
                )
                yield from (f"{parent}.{alias.name}" for alias in node.names)


def locate(name: str) -> tuple[str, Path | None]:
    """The longest prefix of a dotted name that is a module, and that module's file."""
    found, *rest = name.split(".")
    try:
        spec = importlib.util.find_spec(found)
    except (ImportError, ValueError):
        spec = None
    for part in rest:
        folders = list(spec.submodule_search_locations or []) if spec else []
        if not folders or not (inner := PathFinder.find_spec(part, folders)):
            break
        found, spec = f"{found}.{part}", inner
    return found, Path(spec.origin) if spec and spec.origin and spec.has_location else None


def is_library(module: str, file: str | Path) -> bool:
    """Whether a module is Python's own or an installed package's, and so not the user's work."""
    installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    top = module.partition(".")[0]
    return installed or top in sys.stdlib_module_names or _is_recorded(top, Path(file))


@functools.lru_cache(maxsize=4096)
def is_library_file(file: Path) -> bool:
    """Like `is_library`, for any file."""
    return (
        not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
        or file.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
        or any(path.name in _recorded_in(path.parent) for path in (file, *file.parents))
    )


def _is_recorded(top: str, file: Path) -> bool:
    """True if pip installed the file outside site-packages, as `pip install --target` does."""
    tops = [path for path in (file, *file.parents) if path.name in (top, f"{top}.py")]
    return any(path.name in _recorded_in(path.parent) for path in tops)


@functools.cache
def _recorded_in(folder: Path) -> set[str]:
    records = (record.read_text("utf-8") for record in folder.glob("*.dist-info/RECORD"))
    return {re.split("[/,]", line)[0] for record in records for line in record.splitlines()}


def shadowed_neighbours(file: Path) -> Iterator[tuple[Path, Path]]:
    """Finds files beside `file` that it imports, but that a module of the same name hides.

    Yields each such file, with the file that Python would import instead.
    """
    pending, seen = [file], {file}
    while pending:
        for name in _names_imported_by(pending.pop().read_bytes()):
            top = name.partition(".")[0]
            for beside in (file.parent / f"{top}.py", file.parent / top / "__init__.py"):
                if beside not in seen and beside.is_file():
                    seen.add(beside)
                    pending.append(beside)
                    _, actual = locate(top)
                    if actual and actual.resolve() != beside.resolve():
                        yield beside, actual


@functools.lru_cache(maxsize=64)
def _names_imported_by(source: bytes) -> tuple[str, ...]:
    return tuple(imported_names([ast.parse(source)]))


def is_named(value: type | FunctionType) -> bool:
    """True if the value can be found by name in its module. One made in a function cannot."""
    try:
        return operator.attrgetter(value.__qualname__)(sys.modules[value.__module__]) is value
    except (KeyError, AttributeError):
        return False


def is_importable(module: str) -> bool:
    """Whether another process can import this module, given the folder that it is in."""
    top = module.partition(".")[0]
    spec = getattr(sys.modules.get(top), "__spec__", None)
    # A module that is still being imported acts as the script: importing it would launch again.
    if top == "__main__" or spec is None or getattr(spec, "_initializing", False):
        return False
    is_own_file = Path(spec.origin or "").name.partition(".")[0] == top
    return top in sys.stdlib_module_names or is_own_file or bool(spec.submodule_search_locations)


def own_folder(top: str) -> Path | None:
    """The folder that a top-level module or package is imported from. None for a library."""
    path = _path_of(top)
    return None if path is None or top == "dgbench" or is_library(top, path) else path.parent


def make_importable(folders: Mapping[str, str]) -> None:
    """Adds each top-level module's folder to `sys.path`, if needed.

    Raises ImportError if a module of the same name would be imported from another folder.
    """
    for top, folder in folders.items():
        if _path_of(top) is None:
            sys.path.append(folder)
        if (path := _path_of(top)) and path.parent != Path(folder):
            raise ImportError(f"importing {top} would give {path}, and not the one in {folder}")


def _path_of(top: str) -> Path | None:
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(top):
            for place in [*(spec.submodule_search_locations or ()), spec.origin]:
                return Path(place).resolve() if place and Path(place).exists() else None
    return None
