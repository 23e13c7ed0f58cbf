"""Tells other processes where to find the data and classes of a sweep given in Python."""

import pkgutil
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated

from pydantic import Field

from dgbench import module_files
from dgbench.errors import blaming
from dgbench.planning.spec import Record
from dgbench.registry import KINDS, Kind

#: The SHA-256 of a file's content, and its suffix.
FileName = Annotated[str, Field(pattern=r"^[0-9a-f]{64}(\.\w+)*$")]


class PythonInputs(Record):
    #: The working directory of the launch. The sweep's paths are relative to it.
    working_folder: str
    #: Where the files below are: in the store, or in a temporary folder until the launch.
    folder: str
    #: By dataset label, for those that were given as `data`.
    data_files: dict[str, FileName] = {}
    #: The kind of each class that can be imported, by "module:name".
    imported: dict[str, Kind] = {}
    #: The kind of each class in the pickle, by name.
    pickled: dict[str, Kind] = {}
    pickle: FileName | None = None
    #: The user's own modules that the classes need, each with the folder to import it from.
    module_folders: dict[str, str] = {}

    @property
    def files(self) -> list[Path]:
        names = [*self.data_files.values(), *filter(None, [self.pickle])]
        return [Path(self.folder, name) for name in dict.fromkeys(names)]

    @property
    def pickle_file(self) -> Path | None:
        return Path(self.folder, self.pickle) if self.pickle else None

    def imported_classes(
        self, kinds: Collection[Kind] = KINDS, is_wanted: Callable[[str], bool] = bool
    ) -> list[type]:
        classes = []
        for reference, kind in self.imported.items():
            if kind in kinds and is_wanted(re.split("[:.]", reference)[-1]):
                with blaming(f"{reference} cannot be imported"):
                    module_files.make_importable(self.module_folders)
                    classes.append(pkgutil.resolve_name(reference))
        return classes

    def classes(self, is_wanted: Callable[[str], bool] = bool) -> list[type]:
        """Loads the classes whose names are wanted.

        Raises InputError if that fails, or if the pickle is not from this user's launch in this
        store.
        """
        imported = self.imported_classes(KINDS, is_wanted)
        if not (self.pickle_file and any(map(is_wanted, self.pickled))):
            return imported
        from dgbench.given_classes import pickling

        with blaming("this sweep's classes cannot be loaded"):
            module_files.make_importable(self.module_folders)
        return [*imported, *(c for c in pickling.load(self.pickle_file) if is_wanted(c.__name__))]

    def trust_pickle(self, from_now_on: bool = False) -> None:
        """Call this only in the process that made the pickle, or one that its launch started."""
        if self.pickle_file:
            from dgbench.given_classes import pickling

            trust = pickling.trust_from_now_on if from_now_on else pickling.trust_in_this_process
            trust(self.pickle_file)
