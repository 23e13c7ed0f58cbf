"""`dgbench sweep launch`."""

import sys
from typing import TYPE_CHECKING

import click

from dgbench import names
from dgbench.cli import options
from dgbench.cli.table import echo_tables
from dgbench.errors import InputError

if TYPE_CHECKING:
    from dgbench.launch.outcome import Outcome
    from dgbench.planning.plan import Plan
    from dgbench.store import Store


@click.command()
@click.argument("name", metavar="SWEEP")
@options.overrides
@options.on
@options.workers
@click.option(
    "--wait",
    is_flag=True,
    help="Replace lost SLURM jobs until the sweep is complete. A local launch always waits.",
)
@click.option(
    "--rerun",
    multiple=True,
    metavar="ALGORITHM",
    help="Train this algorithm's runs again, setting the old results aside. Repeatable.",
)
@options.device
@options.folders
def launch(
    name: str,
    overrides: tuple[str, ...],
    on: str,
    workers: int | None,
    wait: bool,
    rerun: tuple[str, ...],
    device: str,
    store: "Store",
    data_dir: str | None,
) -> None:
    """Train what the sweep still lacks, and print its leaderboard."""
    if sys.platform.startswith("win"):
        raise InputError("launching needs WSL on Windows, because submitit relies on POSIX signals")
    from dgbench.cli import lookup
    from dgbench.launch.preflight import fetch_weights
    from dgbench.launch.prepare import algorithms_to_rerun
    from dgbench.planning.planner import make_plan

    plan = make_plan(lookup.origin_to_launch(name, overrides, data_dir, store), options.warn)
    lookup.warn_if_name_is_taken(plan.origin, store)
    labels = algorithms_to_rerun(plan, rerun)
    fetch_weights(plan)
    if on == "slurm":
        from dgbench.cli import on_slurm

        where = [*on_slurm.flags_for(device, workers), *(["--wait"] if wait else [])]
        outcome = on_slurm.launch(plan, store, device, workers, labels, wait)
        plan = store.sweeps.plan(plan.origin.name) or plan  # the jobs follow the latest launch
    else:
        where, outcome = [], _train(plan, store, device, workers, labels)
    if outcome is None:
        return
    relaunch = lookup.relaunch_command(plan, store, where=where)
    if outcome.error:
        raise click.ClickException(f"{outcome.error}\nWhen that is put right: {relaunch}")
    if outcome.stopped:
        options.tell(f"Stopped. To go on: {relaunch}")
        sys.exit(130)
    echo_tables(plan, store)
    if failed := [run_id for run_id, state in outcome.ended.items() if state == "failed"]:
        options.tell(
            f"{names.count(len(failed), 'run')} failed. The first traceback is in "
            f"{store.runs.path(failed[0], 'failed')}\n"
            f"To see them all: {lookup.command('sweep logs', plan.origin.name, store)}\n"
            f"To retry them: {relaunch}"
        )
        sys.exit(1)


def _train(
    plan: "Plan", store: "Store", device: str, workers: int | None, rerun: set[str]
) -> "Outcome":
    from dgbench.cli.progress import ProgressDisplay
    from dgbench.launch.local.executor import check_store_path, local_slots
    from dgbench.launch.local.supervisor import Supervisor
    from dgbench.launch.outcome import Outcome, store_fault
    from dgbench.launch.prepare import prepare
    from dgbench.store.run_claims import StoreWriteError

    check_store_path(store)
    slots = local_slots(device, workers, plan.threads, plan)
    try:
        runs, total = prepare(plan, store, rerun, options.warn)
    except (OSError, StoreWriteError) as error:
        raise InputError(f"cannot write to the store {store.root}: {error}") from error
    counts = f"{plan.origin.name}: {names.count(total, 'run')}, {total - len(runs):,} done"
    if not runs:
        options.tell(f"{counts}, nothing to train.")
        return Outcome()
    staff = f"{names.count(min(len(slots), len(runs)), 'worker')} ({slots[0].device})"
    options.tell(f"{counts}, {len(runs):,} to train with {staff}.")
    with ProgressDisplay() as display:
        try:
            outcome = Supervisor(plan, runs, store, slots, display.tell, display.show).run()
        except (OSError, StoreWriteError) as error:
            return store_fault(store, error)
    options.tell(f"Trained {names.count(outcome.trained, 'run')}.")
    return outcome
