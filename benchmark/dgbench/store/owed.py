"""The store as one sweep's launch sees it: a run has not ended while it lacks files that it needs.

Its result stays in place until the new one is written. So tables and other sweeps lose nothing
while it trains again, or if that fails. A file that `keep` does not ask for is needed only while a
refined run that reads it has to be made.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Collection

from dgbench.planning.plan import KeptKind, Plan, Run
from dgbench.store import Store
from dgbench.store.lineage import is_stale
from dgbench.store.runs import FINISHED, DamagedFileError, Runs, State, UnreadableFileError


def absent_files(run: Run, plan: Plan, store: Store, verify: bool = False) -> tuple[KeptKind, ...]:
    """The files that a run with a sound result would keep and does not have, needed or not.

    Only `verify` reads the files, and so finds a damaged one that has the right size.
    """
    if plan.merged or not run.keep:
        return ()
    try:
        result = store.runs.result(run.id, sums=())
    except (DamagedFileError, UnreadableFileError):
        return ()
    return store.kept.lacking(run, result, plan.select_metric, verify) if result else ()


class Owed:
    """Says which finished runs a launch with `rerun` would train again for their files."""

    def __init__(
        self, plan: Plan, store: Store, verify: bool = False, rerun: Collection[str] = ()
    ) -> None:
        self._plan, self._store, self._verify = plan, store, verify
        #: Each parent's id and kind of file that a refined run has yet to read.
        self._to_read: set[tuple[str, KeptKind]] = set()
        if plan.needs_files and any(row.only_to_refine for _, row in plan.rows()):
            self._find_files_to_read(rerun)

    def lacking(self, run: Run) -> tuple[KeptKind, ...]:
        return self._needed(run, absent_files(run, self._plan, self._store, self._verify))

    def _needed(self, run: Run, kinds: tuple[KeptKind, ...]) -> tuple[KeptKind, ...]:
        return tuple(k for k in kinds if k in run.asked_files or (run.id, k) in self._to_read)

    def _find_files_to_read(self, rerun: Collection[str]) -> None:
        plan, store, runs = self._plan, self._store, list(self._plan.runs())
        absent = {run.id: absent_files(run, plan, store, self._verify) for run in runs}
        if not any(absent.values()):
            return
        states, left = store.runs.states(), {run.id for run in plan.own_runs(rerun)}
        left |= {
            run.id
            for run in runs
            if states.get(run.id) not in FINISHED
            or store.runs.fault(run.id)
            or is_stale(run, store)
        }
        # A parent that is trained again outdates all its refined runs, which may read other files.
        while True:
            self._to_read = {file for run in runs if run.id in left for file in _files_read_by(run)}
            more = {
                run.id
                for run in runs
                if self._needed(run, absent[run.id]) or any(each.id in left for each in run.parents)
            }
            if more <= left:
                return
            left |= more


def _files_read_by(run: Run) -> list[tuple[str, KeptKind]]:
    return [(each.id, "weights" if run.needs_data else "predictions") for each in run.parents]


def as_seen_by(plan: Plan, store: Store) -> Store:
    """Only `runs.state` and its kin differ."""
    seen = copy.copy(store)
    seen.runs = _RunsOfPlan(plan, store) if plan.needs_files else Runs(store.root)
    return seen


class _RunsOfPlan(Runs):
    """It has no need of `Owed`: a launch has set aside the results that it makes again."""

    def __init__(self, plan: Plan, store: Store) -> None:
        super().__init__(store.root)
        self._plan, self._store = plan, store
        self._keeping: dict[str, Run] = {}
        #: The ids of the refined runs that read a kind of file from a parent.
        self._readers: dict[tuple[str, KeptKind], list[str]] = defaultdict(list)
        #: What each finished run lacked when it was last looked at.
        self._absent: dict[str, tuple[KeptKind, ...]] = {}
        for run in plan.runs():
            if run.keep:
                self._keeping[run.id] = run
            for file in _files_read_by(run):
                self._readers[file].append(run.id)

    def state(self, run_id: str) -> State | None:
        return self._given_its_files(run_id, super().state)

    def states(self) -> dict[str, State]:
        stored = super().states()
        return {id_: seen for id_ in stored if (seen := self._given_its_files(id_, stored.get))}

    def _given_its_files(self, run_id: str, stored: Callable[[str], State | None]) -> State | None:
        if (state := stored(run_id)) not in FINISHED or not (run := self._keeping.get(run_id)):
            return state

        def is_needed(kind: KeptKind) -> bool:
            return kind in run.asked_files or any(
                self._given_its_files(reader, stored) not in FINISHED
                for reader in self._readers.get((run_id, kind), ())
            )

        if run_id in self._absent and not any(map(is_needed, self._absent[run_id])):
            return state
        self._absent[run_id] = absent_files(run, self._plan, self._store)
        if any(map(is_needed, self._absent[run_id])):
            return "failed" if self.path(run_id, "failed").exists() else None
        return state
