"""Launching a sweep: training the runs that it still lacks."""

import os
import sys
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from dgbench import names
from dgbench.caller import in_python, is_command_line
from dgbench.errors import InputError, LaunchError, LaunchStoppedError
from dgbench.launch.environment import environment
from dgbench.launch.outcome import Outcome, store_fault
from dgbench.launch.prepare import (
    algorithms_to_rerun,
    prepare,
    runs_to_train,
    why_runs_train_again,
    writing_to,
)
from dgbench.planning.plan import Plan
from dgbench.progress import SILENT, Reporter
from dgbench.store import Store
from dgbench.store.run_claims import StoreWriteError
from dgbench.workflow import lookup
from dgbench.workflow.commands import command, relaunch_command
from dgbench.workflow.lookup import SweepRequest
from dgbench.workflow.plan import Machine, given_the_store, planning

if TYPE_CHECKING:
    from dgbench.launch.local.standby import Standby


@dataclass(frozen=True)
class Launched:
    plan: Plan
    #: The rules and metrics that were given as classes, which its tables need.
    classes: Sequence[type]
    #: False if SLURM jobs were left to work on their own.
    has_ended: bool
    #: What to tell the user, if some runs failed.
    failures: str | None = None
    #: Where to find what the leaderboard does not say.
    next_step: str | None = None


def launch_sweep(
    request: SweepRequest,
    store: Store,
    machine: Machine,
    rerun: Sequence[str] = (),
    wait: bool = False,
    reporter: Reporter = SILENT,
) -> Launched:
    """Raises InputError before anything is launched, and LaunchError after."""
    require_posix()
    # Planning imports every plugin. A variable that one of them sets must not reach other rows.
    users_variables = environment(dict(os.environ))
    with _standby_for(machine) as standby, planning(request, store, reporter) as plan:
        from dgbench.launch.preflight import fetch_weights

        lookup.warn_if_name_is_taken(plan.origin, store, reporter)
        labels = algorithms_to_rerun(plan, rerun)
        plan = given_the_store(plan, store, reporter, labels)
        fetch_weights(plan)
        if plan.needs_files:
            _check_kept_files(plan, store, labels, reporter)
        classes = plan.origin.given_criteria()
        if machine.on == "slurm":
            from dgbench.workflow import slurm

            where = [*slurm.flags_for(machine), *(["--wait"] if wait else [])]
            with users_variables:
                outcome = slurm.launch(plan, store, machine, labels, wait, reporter)
            plan = store.sweeps.plan(plan.origin.name) or plan  # the jobs follow the latest launch
        else:
            with users_variables:
                plan, outcome = _train_here(plan, store, machine, labels, reporter, standby)
            where = []
    if outcome is None:
        return Launched(plan, classes, has_ended=False)
    relaunch = relaunch_command(plan, store, where=where)
    if outcome.error:
        raise LaunchError(f"{outcome.error}\nWhen that is fixed: {relaunch}")
    if outcome.stopped:
        raise LaunchStoppedError(f"Stopped. To go on: {relaunch}", outcome.interrupted)
    if not (failed := [run_id for run_id, state in outcome.ended.items() if state == "failed"]):
        return Launched(plan, classes, has_ended=True, next_step=_pointer_to_report(plan, store))
    failures = (
        f"{names.count(len(failed), 'run')} failed. The first traceback is in "
        f"{store.runs.path(failed[0], 'failed')}\n"
        f"To see them all: {command('sweep logs', plan.origin.name, store)}\n"
        f"To retry them: {relaunch}"
    )
    return Launched(plan, classes, True, failures)


def require_posix() -> None:
    if sys.platform.startswith("win"):
        raise InputError("launching needs WSL on Windows, because submitit relies on POSIX signals")


def _standby_for(machine: Machine) -> AbstractContextManager["Standby | None"]:
    """With torch imported, this process is too quick for a head start to be worth a process."""
    from dgbench.launch.local.standby import standing_by

    has_use = machine.on == "local" and "torch" not in sys.modules
    return standing_by(machine.device) if has_use else nullcontext()


def _pointer_to_report(plan: Plan, store: Store) -> str | None:
    if not any(dataset.samples_sites for dataset in plan.datasets):
        return None
    name = plan.origin.name
    report = command("report", name, store, "--out", f"{name}-report")
    if not is_command_line():  # there, the folder is the method's argument
        report = f"{command('report', name, store).removesuffix(')')}{in_python(f'{name}-report')})"
    return f"To learn what to expect at a new site: {report}"


def _check_kept_files(plan: Plan, store: Store, rerun: Collection[str], reporter: Reporter) -> None:
    from dgbench.launch.room import check_room

    if sentence := why_runs_train_again(plan, store, rerun):
        reporter.tell(sentence)
    check_room(plan, runs_to_train(plan, store, rerun), store, reporter.warn)


def _train_here(
    plan: Plan,
    store: Store,
    machine: Machine,
    rerun: Collection[str],
    reporter: Reporter,
    standby: "Standby | None",
) -> tuple[Plan, Outcome]:
    from dgbench.launch.local.executor import check_store_path
    from dgbench.launch.local.slots import local_slots, suggestion_of_tf32, why_it_is_slow
    from dgbench.launch.local.supervisor import Supervisor
    from dgbench.training import devices

    check_store_path(store)
    devices.choose_device(machine.device)  # before the store is changed
    with writing_to(store):
        ready = prepare(plan, store, rerun, reporter.warn)
    if not ready.runs:
        reporter.tell(f"{ready}.")
        return ready.plan, Outcome()
    slots = local_slots(machine.device, machine.workers, plan.threads, plan, len(ready.runs))
    for warning in why_it_is_slow(plan, machine.device, slots[: len(ready.runs)]):
        reporter.warn(warning)
    if len(ready.runs) == ready.total and (suggestion := suggestion_of_tf32(plan, slots)):
        reporter.tell(suggestion)
    workers = names.count(min(len(slots), len(ready.runs)), "worker")
    reporter.tell(f"{ready} with {workers} ({slots[0].device}).")
    try:
        supervisor = Supervisor(ready.plan, ready.runs, store, slots, reporter, standby)
        outcome = supervisor.run(meanwhile=partial(import_module, "dgbench.workflow.table"))
    except (OSError, StoreWriteError) as error:
        return ready.plan, store_fault(store, error)
    refined = f", and refined {outcome.refined:,}" * bool(outcome.refined)
    reporter.tell(f"Trained {names.count(outcome.trained, 'run')}{refined}.")
    return supervisor.plan, outcome
