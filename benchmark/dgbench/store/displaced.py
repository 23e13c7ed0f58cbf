"""What one merge replaces. It is a store of its own in `replaced/`, so it can be merged back."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dgbench.store import Store
from dgbench.store.kept import Listing
from dgbench.store.runs import FINISHED, DamagedFileError


class Displaced:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._aside = Store(store.runs.replaced / f"{time.time_ns()}-merge")

    @property
    def folder(self) -> Path | None:
        """None if nothing was set aside."""
        return self._aside.root if self._aside.exists() else None

    def take_run(self, run_id: str, successor: Mapping[str, Any] = {}) -> None:
        """With its kept files, except those that the provenance of its `successor` lists too."""
        with suppress(DamagedFileError):
            result = self._store.runs.result(run_id, sums=())
            staying = Listing.of(successor).files(run_id)
            for file in Listing.of(result.provenance if result else {}).files(run_id):
                if file not in staying:
                    self._move(self._store.kept.path(file), self._aside.kept.path(file))
        for state in (*FINISHED, "failed"):
            self._move(self._store.runs.path(run_id, state), self._aside.runs.path(run_id, state))

    def take_sweep(self, name: str) -> None:
        """With its logs, and the data and classes that were given in Python."""
        self._move(self._store.sweeps.folder_of(name), self._aside.sweeps.folder_of(name))

    def _move(self, path: Path, destination: Path) -> None:
        if path.exists():
            self._aside.create()
            destination.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                path.rename(destination)
