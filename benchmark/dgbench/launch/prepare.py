"""What a launch does to the store before any worker starts."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from dgbench import names
from dgbench.caller import under_flag
from dgbench.errors import InputError
from dgbench.launch.outdated import warn_of_outdated_rows
from dgbench.planning.plan import Plan, Run
from dgbench.store import Store
from dgbench.store.lineage import is_stale
from dgbench.store.owed import Owed
from dgbench.store.run_claims import StoreWriteError
from dgbench.store.runs import FINISHED, DamagedFileError


def algorithms_to_rerun(plan: Plan, typed: Iterable[str]) -> set[str]:
    labels = [algorithm.label for algorithm in plan.datasets[0].with_bases]
    with under_flag("rerun"):
        return {names.match(name, labels, "algorithm") for name in typed}


def runs_to_train(plan: Plan, store: Store, rerun: Collection[str]) -> list[Run]:
    """The runs left to train. It does not change the store."""
    states, left = store.runs.states(), dict[str, Run]()
    owed = Owed(plan, store, verify=True, rerun=rerun)
    for run in plan.runs():
        if (
            states.get(run.id) not in FINISHED
            or run.algorithm.label in rerun
            or store.runs.fault(run.id)
            or owed.lacking(run)
            or is_stale(run, store, left)
        ):
            left[run.id] = run
    return list(left.values())


def why_runs_train_again(plan: Plan, store: Store, rerun: Collection[str] = ()) -> str | None:
    """A sentence about the finished runs that lack files, if there are any."""
    owed = Owed(plan, store, verify=True, rerun=rerun)
    lacking = [
        (run, kinds)
        for run in (plan.runs() if plan.needs_files else ())
        if (kinds := owed.lacking(run))
    ]
    if not lacking:
        return None
    rows = names.listing(dict.fromkeys(run.algorithm.label for run, _ in lacking), 5)
    has_parents = any(run.is_parent for run, _ in lacking)
    kinds_lacking = " or ".join(sorted({kind for _, kinds in lacking for kind in kinds}))
    return (
        f"{names.count(len(lacking), 'finished run')} of {rows} will be trained again, for lack of "
        f"kept {kinds_lacking}. Tables use the old results until then."
        + " Any runs that were refined from them are made again."
        * has_parents
    )


@dataclass(frozen=True)
class Prepared:
    #: The plan as it was saved in the store.
    plan: Plan
    #: The runs that are left to train.
    runs: list[Run]
    total: int

    def __str__(self) -> str:
        done = self.total - len(self.runs)
        refined = sum(bool(run.parents) for run in self.runs)
        trained = len(self.runs) - refined
        left = f"{trained:,} to train" if trained else "nothing to train"
        left += f", {refined:,} to refine" * bool(refined)
        return f"{self.plan.origin.name}: {names.count(self.total, 'run')}, {done:,} done, {left}"


@contextmanager
def writing_to(store: Store) -> Iterator[None]:
    try:
        yield
    except (OSError, StoreWriteError) as error:
        raise InputError(f"cannot write to the store {store.root}: {error}") from error


def prepare(
    plan: Plan, store: Store, rerun: Collection[str], warn: Callable[[str], None]
) -> Prepared:
    """Records the sweep, and makes failed, damaged and `rerun` runs pending again.

    A run that only lacks files keeps its result until it has been trained again.
    """
    store.create()
    store.sweeps.save(plan := store.sweeps.keep_inputs(plan))
    for declared in plan.declared:
        store.declarations.save(declared)
    states, begun = store.runs.states(), set(store.claims.begun())
    # Compare ids, because a run that two rows share is listed only under the first row.
    rerun_ids = {run.id for run in plan.own_runs(rerun)}
    owed = Owed(plan, store, verify=True, rerun=rerun)
    left, total = dict[str, Run](), 0
    for run in plan.runs():
        total += 1
        state = states.get(run.id)
        is_redone = run.id in rerun_ids or (state in FINISHED and is_stale(run, store, left))
        if is_redone and (state in FINISHED or run.id in begun):
            if claim := store.claims.acquire(run.id):
                with claim:
                    claim.start_over()
            else:
                warn(f"{run} is being trained by another launch, and was not restarted")
        if state in FINISHED and _has_sound_result(run, store, warn):
            if not owed.lacking(run):
                if run.id in begun:
                    store.claims.clear_away(run.id)  # its worker was killed just after it finished
                continue
            _set_damaged_files_aside(run, store, warn)
        left[run.id] = run
        if state and (failure := store.runs.path(run.id, "failed")).exists():
            store.runs.set_aside(failure)
    warn_of_outdated_rows(plan, store, warn)
    return Prepared(plan, list(left.values()), total)


def _set_damaged_files_aside(run: Run, store: Store, warn: Callable[[str], None]) -> None:
    """Workers do not check the content of a finished run's files, so a damaged one has to go."""
    result = store.runs.result(run.id, sums=())
    for path in store.kept.damaged(run.id, result) if result else ():
        warn(f"{path} is damaged; it is set aside and the run is trained again")
        store.runs.set_aside(path)


def _has_sound_result(run: Run, store: Store, warn: Callable[[str], None]) -> bool:
    """Sets a damaged one aside."""
    while True:
        try:
            result = store.runs.result(run.id, sums=())
        except DamagedFileError as error:
            warn(f"{error}; it is set aside and the run is trained again")
            store.runs.set_aside(error.path)
        else:
            return result is not None
