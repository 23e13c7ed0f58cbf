"""What `sweep launch` and `sweep plan` do and say with `--on slurm`."""

import shlex
from collections.abc import Collection, Sequence

from dgbench import names
from dgbench.cli import lookup, options
from dgbench.cli.progress import ProgressDisplay
from dgbench.errors import InputError
from dgbench.launch import preflight
from dgbench.launch.outcome import Outcome, store_fault
from dgbench.launch.prepare import prepare, runs_to_train
from dgbench.launch.slurm import submit
from dgbench.launch.slurm.cluster import SlurmError
from dgbench.launch.slurm.request import Request, make_request
from dgbench.launch.slurm.submit import Submitter
from dgbench.launch.slurm.wait import Waiter
from dgbench.planning.plan import Plan, Run
from dgbench.store import Store
from dgbench.store.run_claims import StoreWriteError


def flags_for(device: str, workers: int | None) -> list[str]:
    flags = ["--on", "slurm"]
    flags += ["--device", device] if device != "auto" else []
    return flags + (["--workers", str(workers)] if workers else [])


def launch(
    plan: Plan, store: Store, device: str, workers: int | None, rerun: Collection[str], wait: bool
) -> Outcome | None:
    """None if it leaves the jobs to work on their own."""
    submitter = _submitter(plan, store, device, workers)
    try:
        runs, total = _get_ready(submitter, rerun)
        counts = f"{plan.origin.name}: {names.count(total, 'run')}, {total - len(runs):,} done"
        if not runs:
            options.tell(f"{counts}, nothing to train.")
            return Outcome()
        options.tell(f"{counts}, {len(runs):,} to train. Each job has {submitter.request}.")
        submitter.open(flags_for(device, workers))
        refusal = _submit_lacking(submitter, len(runs))
    except SlurmError as error:
        raise InputError(f"--on slurm: {error}") from error
    except (OSError, StoreWriteError) as error:
        raise InputError(f"cannot write to the store {store.root}: {error}") from error
    if wait:
        return _wait(submitter, runs)
    if refusal:
        return Outcome(error=f"{refusal}\nThe jobs that were accepted go on, and take every run.")
    options.tell(f"To follow them: {lookup.command('sweep status', plan.origin.name, store)}")
    return None


def describe(plan: Plan, store: Store, device: str, workers: int | None) -> list[str]:
    """What a launch would submit."""
    submitter = _submitter(plan, store, device, workers)
    request = submitter.request
    try:
        submitter.look()
    except SlurmError as error:
        raise InputError(f"--on slurm: {error}") from error
    lacking = max(0, request.jobs_for(len(runs_to_train(plan, store, ()))) - len(submitter.joined))
    if not submitter.joined:
        _check_request(request)
    sizes = submit.array_sizes(lacking, submitter.cluster.array_limit)
    arrays = f", in arrays of {names.listing(map(str, sizes))}" if len(sizes) > 1 else ""
    queued = f", beside the {len(submitter.joined):,} in the queue" if submitter.joined else ""
    return [
        f"A launch would submit {names.count(lacking, 'job')}{arrays}{queued}.",
        f"Each job has {request}:",
        f"  sbatch {shlex.join(request.flags())}",
        *(f"  {line}" for line in request.setup),
    ]


def _submitter(plan: Plan, store: Store, device: str, workers: int | None) -> Submitter:
    request = make_request(plan, device, workers, options.warn)
    submit.check_store_path(store, options.warn)
    return Submitter(plan, store, request, submit.find_cluster())


def _get_ready(submitter: Submitter, rerun: Collection[str]) -> tuple[list[Run], int]:
    """Every check comes before the first change to the store, and the quickest first."""
    plan, store = submitter.plan, submitter.store
    submitter.settle(options.tell)
    submitter.look()
    if runs := runs_to_train(plan, store, rerun):
        if not submitter.joined:  # else it was accepted, and only a limit on jobs could refuse it
            _check_request(submitter.request)
        store.check_writable()
        preflight.build_each_algorithm(plan, runs)
    ready = prepare(plan, store, rerun, options.warn)
    submitter.look()  # again, since all that may have taken minutes
    return ready


def _check_request(request: Request) -> None:
    submit.check_request(request, options.warn)
    if request.gpus and not preflight.torch_is_built_for_gpus():
        options.warn("the jobs ask for GPUs, but this build of torch cannot use one")


def _submit_lacking(submitter: Submitter, runs: int) -> str | None:
    """Returns why some were refused. Raises SlurmError if that leaves none."""
    if submitter.other_jobs:
        cancel = lookup.command("sweep cancel", submitter.plan.origin.name, submitter.store)
        options.warn(
            f"an earlier launch with other [slurm] settings has "
            f"{names.count(len(submitter.other_jobs), 'job')}, beyond max_jobs. To replace them, "
            f"run `{cancel}` and launch again"
        )
    lacking, refusal = submitter.request.jobs_for(runs) - len(submitter.joined), None
    try:
        submitter.submit(max(0, lacking))
    except SlurmError as error:
        if not (submitter.submitted or submitter.joined):
            raise
        refused = names.count(lacking - len(submitter.submitted), "job")
        refusal = f"SLURM refused {refused}: {error}"
    arrays = names.listing(dict.fromkeys(id_.partition("_")[0] for id_ in submitter.submitted))
    said = f"Submitted {names.count(len(submitter.submitted), 'job')}"
    said += f" ({arrays})" if arrays else ""
    said += f"; {len(submitter.joined):,} in the queue already" if submitter.joined else ""
    options.tell(f"{said}.")
    return refusal


def _wait(submitter: Submitter, runs: Sequence[Run]) -> Outcome:
    name, store = submitter.plan.origin.name, submitter.store
    try:
        with ProgressDisplay() as display:
            return Waiter(submitter, runs, display.tell, display.show).run()
    except (OSError, StoreWriteError) as error:
        return store_fault(store, error)
    except KeyboardInterrupt:
        options.tell(f"The jobs go on. To stop them: {lookup.command('sweep cancel', name, store)}")
        raise
