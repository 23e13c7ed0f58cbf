"""When each comparison was first declared, whatever its sweep was called."""

from contextlib import suppress
from pathlib import Path

from dgbench.files import write_atomically
from dgbench.planning.plan import Declared


class Declarations:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find(self, key: str) -> Declared | None:
        """None also if the record is damaged, so that the comparison counts as declared now."""
        with suppress(FileNotFoundError, ValueError):
            return Declared.model_validate_json((self._folder / f"{key}.json").read_bytes())
        return None

    def save(self, declared: Declared) -> None:
        for key in (declared.question, declared.design):
            write_atomically(self._folder / f"{key}.json", declared.model_dump_json().encode())

    def adopt(self, declared: Declared) -> None:
        """Takes another store's record, unless this one has its own of that question."""
        if not self.find(declared.question):
            self.save(declared)
