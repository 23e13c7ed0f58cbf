"""Decides how each class reaches the workers: by its name if they can import it, or as a copy."""

import operator
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from dgbench import module_files
from dgbench.errors import InputError, one_line
from dgbench.given_classes import pickling
from dgbench.given_classes.code_hash import CodeHash, code_hash
from dgbench.given_classes.unsaved import unsaved_changes


@dataclass(frozen=True)
class Captured:
    #: By "module:name".
    imported: dict[str, type]
    copied: list[type]
    pickle: bytes | None
    #: The user's own modules that the classes need, each with the folder to import it from.
    module_folders: dict[str, str]


def capture(classes: Iterable[type], warn: Callable[[str], None]) -> Captured:
    imported: dict[str, type] = {}
    hashes: dict[type, CodeHash] = {}
    for cls in classes:
        is_importable = module_files.is_named(cls) and module_files.is_importable(cls.__module__)
        if is_importable and not _differs_from_its_file(cls):
            imported[f"{cls.__module__}:{cls.__qualname__}"] = cls
            continue
        if is_importable:
            warn(
                f"{cls.__name__} is not the same as in {sys.modules[cls.__module__].__file__}. "
                "The class that you gave is used; to use the file's, reload its module"
            )
        try:
            hashes[cls] = code_hash(cls, [cls.__module__] if is_importable else [])
            pickling.dump({cls: hashes[cls]})  # alone, to say which class is at fault
        except Exception as error:
            raise InputError(
                f"{cls.__name__} cannot be sent to the workers, because it refers to something "
                f"that cannot be pickled ({one_line(error)}). Make such things inside its methods"
            ) from error
    modules = {cls.__module__ for cls in imported.values()}
    modules.update(*(each.imported for each in hashes.values()))
    for name, file in unsaved_changes(modules):
        warn(f"{name} is not the same in memory as in {file}. The workers use the file's")
    tops = sorted({name.partition(".")[0] for name in modules})
    return Captured(
        imported=imported,
        copied=list(hashes),
        pickle=pickling.dump(hashes) if hashes else None,
        module_folders={top: str(at) for top in tops if (at := module_files.own_folder(top))},
    )


def _differs_from_its_file(cls: type) -> bool:
    """The file may have been edited since it was imported, or the class changed in memory."""
    module = sys.modules[cls.__module__]
    file = Path(getattr(module, "__file__", None) or "")
    if file.suffix != ".py" or module_files.is_library(module.__name__, file):
        return False
    fresh = ModuleType(module.__name__)
    fresh.__file__, fresh.__package__ = module.__file__, module.__package__
    try:
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(fresh))
        from_file = operator.attrgetter(cls.__qualname__)(fresh)
    except Exception:
        return True
    try:
        ours, theirs = (code_hash(each, [module.__name__]) for each in (cls, from_file))
    except Exception:  # it holds something that cannot be copied, so only the file can be used
        return False
    return ours.digest != theirs.digest
