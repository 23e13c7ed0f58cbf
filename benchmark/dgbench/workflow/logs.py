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
from dgbench.store.owed import as_seen_by
from dgbench.store.results import Failure
from dgbench.store.runs import DamagedFileError
from dgbench.workflow import lookup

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
        yield from _of_run(lookup.run_with_id(plan, run_id), store)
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


def _of_run(run: Run, store: Store) -> Iterator[str]:
    try:
        result = store.runs.result(run.id, sums=())
    except DamagedFileError as error:
        raise InputError(f"{error}; the next launch or import replaces it") from error
    yield f"{run}: {store.runs.state(run.id) or 'has not ended'}"
    yield names.assignments(run.spec.hparams)
    if result:
        yield names.assignments(without_listing(result.provenance))
        files = store.kept.present(run.id, result).files(run.id)
        yield from (f"Kept: {store.kept.path(file)}" for file in files)
        curves = list(dict.fromkeys(name for means in result.log for name in means))
        rows = [
            [step, *(f"{means[name]:.4g}" if name in means else "" for name in curves)]
            for step, means in zip(result.steps, result.log, strict=True)
        ]
        yield names.grid(["step", *curves], rows)
    elif failure := store.runs.failure(run.id):
        yield _in_full(failure)
