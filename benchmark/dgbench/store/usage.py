"""What uses a store's disk space, and what can be deleted."""

import itertools
import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from dgbench.files import names_in
from dgbench.store import Store
from dgbench.store.kept import Listing
from dgbench.store.launches import Launch
from dgbench.store.runs import DamagedFileError, UnreadableFileError


class Kind(Enum):
    RESULTS = "results and failures"
    PREDICTIONS = "predictions that a sweep asks for"
    WEIGHTS = "weights that a sweep asks for"
    SPARE_PREDICTIONS = "predictions that no sweep asks for"
    SPARE_WEIGHTS = "weights that no sweep asks for"
    CHECKPOINTS = "unfinished runs' checkpoints"
    SWEEPS = "plans, and the logs of live and latest launches"
    INPUTS = "data and classes given in Python"
    OLD_INPUTS = "data and classes of earlier launches"
    OLD_LAUNCHES = "logs of earlier launches"
    REPLACED = "results set aside by a rerun, a retry, a merge or damage"
    LEFTOVERS = "leftovers of finished runs"
    UNLISTED = "kept files of results that were replaced or never written"
    UNUSED = "results and checkpoints in no sweep"
    IMPORTED = "imported results in no sweep, which no launch can make again"
    FORGOTTEN = "plans and logs of forgotten sweeps"


#: Nothing reads these, and deleting them costs no training.
WASTE = (Kind.OLD_LAUNCHES, Kind.OLD_INPUTS, Kind.REPLACED, Kind.LEFTOVERS, Kind.UNLISTED)
#: By kind of kept file.
ASKED_FOR = {"predictions": Kind.PREDICTIONS, "weights": Kind.WEIGHTS}
SPARE = {"predictions": Kind.SPARE_PREDICTIONS, "weights": Kind.SPARE_WEIGHTS}


@dataclass(frozen=True, slots=True)
class Item:
    kind: Kind
    path: Path
    #: On disk, in bytes.
    size: int
    files: int
    run_id: str | None = None


class Inventory:
    """Lists what a store holds.

    Raises InputError if a plan is damaged, because its runs would then seem to be in no sweep.
    """

    def __init__(
        self, store: Store, is_live: Callable[[Launch], bool], forget: Collection[str] = ()
    ) -> None:
        self._store, self._forget = store, forget
        self._launches = {name: store.sweeps.launches(name) for name in store.sweeps.names()}
        self._live = {e.key for launches in self._launches.values() for e in launches if is_live(e)}
        #: By sweep.
        self.run_ids: dict[str, set[str]] = {}
        self._inputs: dict[str, set[str]] = {}
        #: Pairs of a run's id and a kind of kept file.
        self._asked_for: set[tuple[str, str]] = set()
        for name, launches in self._launches.items():
            plans = [] if name in forget else [store.sweeps.plan(name)]
            plans += [launch.plan() for launch in launches if launch.key in self._live]
            distinct = [plan for i, plan in enumerate(plans) if plan and plan not in plans[:i]]
            self.run_ids[name] = {run.id for plan in distinct for run in plan.runs()}
            needing = (run for plan in distinct if plan.needs_files for run in plan.runs())
            self._asked_for.update((run.id, kind) for run in needing for kind in run.keep)
            given = [plan.origin.python for plan in distinct if plan.origin.python]
            self._inputs[name] = {file.name for each in given for file in each.files}

    def is_running(self, sweep: str) -> bool:
        return any(launch.key in self._live for launch in self._launches[sweep])

    def items(self) -> Iterator[Item]:
        store = self._store
        # In this order, a run that is writing its files is either active or has its result.
        kept, active = list(store.kept.names()), store.claims.active()
        wanted = set(active).union(*self.run_ids.values())
        for run_id, path in store.runs.files():
            kind = Kind.RESULTS
            if run_id not in wanted:
                kind = Kind.IMPORTED if store.runs.is_imported(run_id) else Kind.UNUSED
            yield _item(kind, path, run_id)
        for run_id, files in itertools.groupby(kept, lambda found: found["id"]):
            listed = None if run_id in active else self._listed_by(run_id)
            for file in files:
                kind = (ASKED_FOR if (run_id, file["kind"]) in self._asked_for else SPARE)[
                    file["kind"]
                ]
                if listed is not None and file[0] not in listed:
                    kind = Kind.UNLISTED
                elif run_id not in wanted:
                    kind = Kind.UNUSED
                yield _item(kind, store.root / file[0], run_id)
        for run_id in store.claims.begun():
            kind = Kind.CHECKPOINTS if run_id in wanted else Kind.UNUSED
            if run_id not in active and store.claims.is_left_over(run_id):
                kind = Kind.LEFTOVERS
            yield _item(kind, store.claims.folder_of(run_id), run_id)
        for name in names_in(store.runs.replaced):
            yield _item(Kind.REPLACED, store.runs.replaced / name)
        for name, launches in self._launches.items():
            yield from self._of_sweep(name, launches)

    def _listed_by(self, run_id: str) -> set[str] | None:
        """The names of the files that the run's result lists. None if that cannot be told."""
        try:
            result = self._store.runs.result(run_id, sums=())
        except (DamagedFileError, UnreadableFileError):
            return None
        return {file.name for file in Listing.of(result.provenance if result else {}).files(run_id)}

    def _of_sweep(self, name: str, launches: list[Launch]) -> Iterator[Item]:
        folder = self._store.sweeps.folder_of(name)
        if name in self._forget and not self.is_running(name):
            yield _item(Kind.FORGOTTEN, folder)
            return
        yield from (_item(Kind.SWEEPS, file) for file in folder.iterdir() if file.is_file())
        inputs = self._store.sweeps.inputs_of(name)
        for file in names_in(inputs):
            yield _item(
                Kind.INPUTS if file in self._inputs[name] else Kind.OLD_INPUTS, inputs / file
            )
        for launch in launches:
            is_kept = launch is launches[-1] or launch.key in self._live
            yield _item(Kind.SWEEPS if is_kept else Kind.OLD_LAUNCHES, launch.folder)


def delete(item: Item, store: Store) -> bool:
    """Deletes the item. Returns False if a worker has claimed its run in the meantime."""
    if item.run_id and item.path == store.claims.folder_of(item.run_id):
        return store.claims.discard(item.run_id)
    if item.path.is_dir() and not item.path.is_symlink():
        shutil.rmtree(item.path)
    else:
        item.path.unlink(missing_ok=True)
    return True


def _item(kind: Kind, path: Path, run_id: str | None = None) -> Item:
    paths = [path]
    if path.is_dir():
        paths = [Path(folder, name) for folder, _, files in os.walk(path) for name in files]
    size = 0
    for each in paths:
        with suppress(FileNotFoundError):  # a running worker may have removed it
            size += each.lstat().st_blocks * 512
    return Item(kind, path, size, len(paths), run_id)
