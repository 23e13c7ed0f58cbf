"""The store as one sweep's launch sees it: a run has not ended while it lacks files that it needs.

Its result stays in place until the new one is written. So tables and other sweeps lose nothing
while it trains again, or if that fails.
"""

import copy

from dgbench.planning.plan import KeptKind, Plan, Run
from dgbench.store import Store
from dgbench.store.runs import FINISHED, DamagedFileError, Runs, State, UnreadableFileError


def lacking_files(run: Run, plan: Plan, store: Store, verify: bool = False) -> tuple[KeptKind, ...]:
    """The files for which a run with a sound result is trained again.

    Only `verify` reads the files, and so finds a damaged one that has the right size.
    """
    if plan.merged or not run.keep:
        return ()
    try:
        result = store.runs.result(run.id, sums=())
    except (DamagedFileError, UnreadableFileError):
        return ()
    return store.kept.lacking(run, result, plan.select_metric, verify) if result else ()


def as_seen_by(plan: Plan, store: Store) -> Store:
    """Only `runs.state` and its kin differ."""
    seen = copy.copy(store)
    seen.runs = _RunsOfPlan(plan, store) if plan.needs_files else Runs(store.root)
    return seen


class _RunsOfPlan(Runs):
    def __init__(self, plan: Plan, store: Store) -> None:
        super().__init__(store.root)
        self._plan, self._store = plan, store
        #: The runs that need files, until they have been seen to have them.
        self._unseen = {run.id: run for run in plan.runs() if run.keep}

    def state(self, run_id: str) -> State | None:
        return self._given_its_files(run_id, super().state(run_id))

    def states(self) -> dict[str, State]:
        return {
            run_id: seen
            for run_id, state in super().states().items()
            if (seen := self._given_its_files(run_id, state))
        }

    def _given_its_files(self, run_id: str, state: State | None) -> State | None:
        if state not in FINISHED or not (run := self._unseen.get(run_id)):
            return state
        if lacking_files(run, self._plan, self._store):
            return "failed" if self.path(run_id, "failed").exists() else None
        del self._unseen[run_id]
        return state
