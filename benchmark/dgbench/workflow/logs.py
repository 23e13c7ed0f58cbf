"""A sweep's tracebacks, its workers' output, and one run's training curves."""

from collections.abc import Iterator

from dgbench import names
from dgbench.errors import InputError
from dgbench.importing.run_source import source_of
from dgbench.launch.status import causes
from dgbench.planning.plan import Plan, Run
from dgbench.progress import SILENT, Reporter
from dgbench.store import Store
from dgbench.store.kept import without_listing
from dgbench.store.owed import absent_files, as_seen_by
from dgbench.store.results import Failure
from dgbench.store.runs import DamagedFileError
from dgbench.workflow import lookup
from dgbench.workflow.curves import Followed, follow, wanted_curves

_MOST_LISTED = 20


def sweep_logs(
    plan: Plan,
    store: Store,
    run_id: str | None = None,
    workers: bool = False,
    reporter: Reporter = SILENT,
) -> Iterator[str]:
    """The tracebacks of failed runs. With none, or with `workers`, the last launch's output."""
    if run_id:
        yield from _of_run(plan, lookup.run_with_id(plan, run_id), store, reporter)
    elif not workers and (failures := list(_failures(plan, store))):
        yield from failures
    else:
        launches = [each.logs() for each in store.sweeps.launches(plan.origin.name)]
        for log in next(filter(None, reversed(launches)), []):
            yield f"==> {log} <==\n{log.read_text(errors='replace')}"
        if imported := source_of(plan).import_command(with_folders=True):
            reporter.tell(f"Its logs are in the folders that it came from: {imported}")
        elif not any(launches):
            reporter.tell("No worker has written anything for this sweep.")


def _failures(plan: Plan, store: Store) -> Iterator[str]:
    """Runs that failed in the same way share one traceback."""
    states = as_seen_by(plan, store).runs.states()
    for cause in causes((run for run in plan.runs() if states.get(run.id) == "failed"), store):
        yield f"==> {names.count(len(cause.runs), 'run')} failed <=="
        for run in cause.runs[:_MOST_LISTED]:
            failure = store.runs.failure(run.id)
            folder = failure and failure.provenance.get("folder")
            yield f"{run} in {folder}" if folder else str(run)
        yield _in_full(cause.failure)


def _in_full(failure: Failure) -> str:
    text = failure.traceback
    return text if failure.error in text else f"{text}{failure.error}\n"


def _of_run(plan: Plan, run: Run, store: Store, reporter: Reporter) -> Iterator[str]:
    try:
        store.runs.result(run.id, sums=())
    except DamagedFileError as error:
        raise InputError(f"{error}; the next launch or import replaces it") from error
    [now] = follow([run], store, wanted_curves(plan, reporter=reporter))
    yield f"{run}: {_state_in_words(now)}"
    if run.parents:
        yield f"It refines: {', '.join(each.id for each in run.parents)}"
    else:
        yield names.assignments(run.spec.hparams)
    if result := now.result:
        yield names.assignments(without_listing(result.provenance))
        files = store.kept.present(run.id, result).files(run.id)
        yield from (f"Kept: {store.kept.path(file)}" for file in files)
        if (lacking := absent_files(run, plan, store)) and store.claims.is_held(run.id):
            step, _ = store.claims.so_far(run.id, sums=())
            yield f"It is being trained again for its {' and '.join(lacking)}, at step {step:,}."
    if steps := sorted({step for by_step in now.curves.values() for step in by_step}):
        rows = [
            [step, *(f"{each[step]:.4g}" if step in each else "" for each in now.curves.values())]
            for step in steps
        ]
        yield names.grid(["step", *(name.removeprefix("train/") for name in now.curves)], rows)
    elif now.state in ("running", "paused") and not run.parents:
        yield f"No curves yet. It is evaluated every {run.spec.eval_every:,} steps."
    if now.state == "failed" and (failure := store.runs.failure(run.id)):
        yield _in_full(failure)


def _state_in_words(now: Followed) -> str:
    if now.run.parents:  # it makes no steps
        return {
            "missing": "not made yet",
            "running": "refining",
            "paused": "paused; the next launch goes on from the splits that it has predicted",
        }.get(now.state, now.state)
    spec = now.run.spec
    where = f"step {now.step:,} of {'at most ' * bool(spec.patience)}{spec.steps:,}"
    if now.state == "missing":
        return f"stopped after {where}, with no checkpoint" if now.step else "not begun"
    return {
        "running": f"running, at {where}",
        "paused": f"paused after {where}; the next launch goes on from its last checkpoint",
    }.get(now.state, now.state)
