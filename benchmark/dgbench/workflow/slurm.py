"""Launching a sweep on SLURM, and describing the jobs that a launch would submit."""

import shlex
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from dgbench import names
from dgbench.caller import flag
from dgbench.errors import InputError
from dgbench.launch import preflight
from dgbench.launch.outcome import Outcome, store_fault
from dgbench.launch.prepare import Prepared, prepare, runs_to_train, writing_to
from dgbench.launch.slurm import submit
from dgbench.launch.slurm.cluster import SlurmError
from dgbench.launch.slurm.request import Request, make_request
from dgbench.launch.slurm.submit import Submitter
from dgbench.launch.slurm.wait import Waiter
from dgbench.planning.plan import Plan, Run
from dgbench.progress import Reporter
from dgbench.store import Store
from dgbench.store.run_claims import StoreWriteError
from dgbench.training import devices
from dgbench.workflow.commands import command
from dgbench.workflow.plan import Machine


def flags_for(machine: Machine) -> list[str]:
    flags = ["--on", "slurm"]
    flags += ["--device", machine.device] if machine.device != "auto" else []
    return flags + (["--workers", str(machine.workers)] if machine.workers else [])


def launch(
    plan: Plan,
    store: Store,
    machine: Machine,
    rerun: Collection[str],
    wait: bool,
    reporter: Reporter,
) -> Outcome | None:
    """None if it leaves the jobs to work on their own."""
    submitter = _submitter(plan, store, machine, reporter)
    with asking_slurm(), writing_to(store):
        ready = _get_ready(submitter, rerun, reporter)
        if not ready.runs:
            reporter.tell(f"{ready}.")
            return Outcome()
        reporter.tell(f"{ready}. Each job has {submitter.request}.")
        submitter.open(flags_for(machine))
        refusal = _submit_lacking(submitter, len(ready.runs), reporter)
    if wait:
        return _wait(submitter, ready.runs, reporter)
    if refusal:
        return Outcome(error=f"{refusal}\nThe jobs that were accepted go on, and take every run.")
    reporter.tell(f"To follow them: {command('sweep status', plan.origin.name, store)}")
    return None


def describe(plan: Plan, store: Store, machine: Machine, reporter: Reporter) -> list[str]:
    """What a launch would submit."""
    submitter = _submitter(plan, store, machine, reporter)
    request = submitter.request
    with asking_slurm():
        submitter.look()
    lacking = max(0, request.jobs_for(len(runs_to_train(plan, store, ()))) - len(submitter.joined))
    if not submitter.joined:
        _check_request(request, reporter)
    sizes = submit.array_sizes(lacking, submitter.cluster.array_limit)
    arrays = f", in arrays of {names.listing(map(str, sizes))}" if len(sizes) > 1 else ""
    queued = f", beside the {len(submitter.joined):,} in the queue" if submitter.joined else ""
    return [
        f"A launch would submit {names.count(lacking, 'job')}{arrays}{queued}.",
        f"Each job has {request}:",
        f"  sbatch {shlex.join(request.flags())}",
        *(f"  {line}" for line in request.setup),
    ]


@contextmanager
def asking_slurm() -> Iterator[None]:
    try:
        yield
    except SlurmError as error:
        raise InputError(f"{flag('on', 'slurm')}: {error}") from error


def _submitter(plan: Plan, store: Store, machine: Machine, reporter: Reporter) -> Submitter:
    request = make_request(plan, machine.device, machine.workers, reporter.warn)
    submit.check_path(store.root, "store", reporter.warn)
    found = submit.find_cluster()
    return Submitter(plan, store, submit.within_limits(request, reporter.warn), found)


def _get_ready(submitter: Submitter, rerun: Collection[str], reporter: Reporter) -> Prepared:
    """Every check comes before the first change to the store, and the quickest comes first."""
    plan, store = submitter.plan, submitter.store
    submitter.settle(reporter.tell)
    submitter.look()
    if runs := runs_to_train(plan, store, rerun):
        if not submitter.joined:  # else it was accepted, and only a limit on jobs could refuse it
            _check_request(submitter.request, reporter)
        store.check_writable()
        preflight.build_each_algorithm(plan, runs)
    ready = prepare(plan, store, rerun, reporter.warn)
    submitter.plan = ready.plan
    submitter.look()  # again, since all that may have taken minutes
    return ready


def _check_request(request: Request, reporter: Reporter) -> None:
    submit.check_request(request, reporter.warn)
    if request.gpus and not devices.is_built_for_gpus():
        reporter.warn("the jobs ask for GPUs, but this build of torch cannot use one")


def _submit_lacking(submitter: Submitter, runs: int, reporter: Reporter) -> str | None:
    """Returns why some jobs were refused. Raises SlurmError if that leaves none."""
    if submitter.other_jobs:
        cancel = command("sweep cancel", submitter.plan.origin.name, submitter.store)
        reporter.warn(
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
    text = f"Submitted {names.count(len(submitter.submitted), 'job')}"
    text += f" ({arrays})" if arrays else ""
    text += f"; {len(submitter.joined):,} in the queue already" if submitter.joined else ""
    reporter.tell(f"{text}.")
    return refusal


def _wait(submitter: Submitter, runs: Sequence[Run], reporter: Reporter) -> Outcome:
    name, store = submitter.plan.origin.name, submitter.store
    try:
        return Waiter(submitter, runs, reporter).run()
    except (OSError, StoreWriteError) as error:
        return store_fault(store, error)
    except KeyboardInterrupt:
        reporter.tell(f"The jobs go on. To stop them: {command('sweep cancel', name, store)}")
        raise
