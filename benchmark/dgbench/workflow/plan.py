"""Planning a sweep: the runs that a launch would train. It changes nothing in the store."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Literal

from dgbench import names
from dgbench.errors import InputError
from dgbench.files import free_bytes
from dgbench.importing.run_source import source_of
from dgbench.launch import looks
from dgbench.launch.declarations import with_dates
from dgbench.launch.environment import environment
from dgbench.launch.outdated import warn_of_outdated_rows
from dgbench.launch.prepare import runs_to_train, why_runs_train_again
from dgbench.launch.status import statuses
from dgbench.planning.plan import Origin, Plan
from dgbench.planning.shared_updates import trainings
from dgbench.progress import SILENT, Reporter
from dgbench.report.marks import RowMarks
from dgbench.store import Store
from dgbench.store.runs import FINISHED
from dgbench.workflow import lookup
from dgbench.workflow.lookup import SweepRequest

if TYPE_CHECKING:
    from dgbench.design.advice import Advice


@dataclass(frozen=True)
class Machine:
    """Where to train, and with how many workers."""

    on: Literal["local", "slurm"] = "local"
    device: str = "auto"
    workers: int | None = None


@dataclass(frozen=True)
class DesignQuery:
    """What would this design detect? By default, the sweep's own finished runs are its pilot."""

    pilot: str | None = None
    #: A number of runs or a time, as typed.
    budget: str | int | None = None

    @property
    def is_explicit(self) -> bool:
        return self != DesignQuery()


@dataclass(frozen=True)
class Planned:
    plan: Plan
    store: Store
    #: Lines about the SLURM jobs and the estimated cost, if those were asked for.
    remarks: list[str] = field(default_factory=list)
    advice: "Advice | None" = None
    #: Says which finished runs would be trained again, if any would.
    trains_again: str | None = None

    @property
    def word_for_unfinished(self) -> str:
        return source_of(self.plan).word_for_unfinished

    @cached_property
    def marks(self) -> RowMarks:
        return RowMarks.of_training(self.plan.datasets)

    def runs(self) -> Iterator[dict[str, Any]]:
        columns = cache(self.marks.columns)
        for status in statuses(self.plan, self.store, verify=True):
            run = status.run
            yield {
                "id": run.id,
                "algorithm": run.algorithm.label,
                "dataset": run.dataset.label,
                "trial": run.spec.trial,
                "candidate": run.candidate,
                "hparams": run.spec.hparams,
                "held_out": run.spec.held_out,
                **({"unused": run.spec.unused} if run.dataset.hold_out != "each" else {}),
                "fold": run.spec.fold,
                "steps": run.spec.updates,
                "extra_for": run.extra_for,
                "state": status.state,
                **columns(run.dataset.label, run.algorithm.label),
            }

    def own_training(self, dataset: str, label: str) -> str:
        """In words, what sets a row's training apart from the sweep's."""
        adapts = ["trains on the target's inputs"] * (label in self.marks.adapted)
        return ", ".join([*self.marks.recipes[dataset].words(label), *adapts])

    def counts(self) -> dict[tuple[str, str, str], Counter[str]]:
        """How many runs are "done" and "unfinished", by dataset, algorithm and purpose."""
        groups: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
        for status in statuses(self.plan, self.store, verify=True):
            run = status.run
            purpose = f"extra, for {', '.join(run.extra_for)}" if run.extra_for else "main"
            purpose += ", refined with no training" * bool(run.parents)
            column = "done" if status.state in FINISHED else "unfinished"
            groups[run.dataset.label, run.algorithm.label, purpose][column] += 1
        return groups


def plan_sweep(
    request: SweepRequest,
    store: Store,
    machine: Machine,
    estimate: bool = False,
    reporter: Reporter = SILENT,
    design: DesignQuery | None = None,
) -> Planned:
    def advice(plan: Plan) -> "Advice | None":
        if not design:
            return None
        from dgbench.workflow.design import advice_on  # SciPy is slow to import

        return advice_on(plan, store, design.pilot, design.budget, reporter)

    name = request.sweep
    if isinstance(name, str) and (stored := lookup.plan_as_stored(name, store)):
        source = source_of(stored)
        if request.overrides or estimate or machine.on == "slurm":
            lookup.require_changeable(stored, request.overrides)
        if source.tool:
            reporter.tell(f"{name} was imported from {source.tool}; no launch trains it.")
        return Planned(stored, store, advice=advice(stored))
    with planning(request, store, reporter) as plan:
        plan = given_the_store(plan, store, reporter)
        warn_of_outdated_rows(plan, store, reporter.warn)
        advised, remarks = advice(plan), []
        if machine.on == "slurm":
            from dgbench.workflow import slurm

            remarks += slurm.describe(plan, store, machine, reporter)
        if estimate:
            remarks += _estimate(plan, store, machine)
        return Planned(plan, store, remarks, advised, why_runs_train_again(plan, store))


@contextmanager
def planning(request: SweepRequest, store: Store, reporter: Reporter) -> Iterator[Plan]:
    """The plan can be built and trained only inside the block, unless its inputs are stored."""
    from dgbench.training import devices, randomness

    with (
        devices.settings_restored(randomness.CPU),
        environment(os.environ),  # a plugin may set variables, which a later launch would inherit
        lookup.origin_to_launch(request, store, reporter) as origin,
    ):
        yield checked_plan(origin, reporter)


def checked_plan(origin: Origin, reporter: Reporter) -> Plan:
    """`make_plan`, and then the checks that need the splits."""
    from dgbench.planning.planner import in_the_file, make_plan
    from dgbench.training.refining.validation_check import check_validation_rows

    plan = make_plan(origin, reporter.warn)
    with in_the_file(origin):
        check_validation_rows(plan)
    return plan


def given_the_store(
    plan: Plan, store: Store, reporter: Reporter, rerun: Collection[str] = ()
) -> Plan:
    """With the dates of its comparisons, and without the trials that they no longer need."""
    _warn_of_other_draws(plan, store, reporter)
    plan = looks.as_far_as_needed(
        with_dates(plan, store, reporter.warn), store, reporter.warn, rerun
    )
    if plan.is_cut_short:
        reporter.tell(looks.why_it_stops(plan))
    return plan


def _warn_of_other_draws(plan: Plan, store: Store, reporter: Reporter) -> None:
    with suppress(InputError):  # a launch replaces a damaged plan
        earlier = store.sweeps.plan(plan.origin.name)
        if earlier and earlier.datasets[0].has_own_draws != plan.datasets[0].has_own_draws:
            reporter.warn(
                f"{plan.origin.name} was launched with other `draws`, so none of the runs that it "
                "has so far can be used"
            )


def _estimate(plan: Plan, store: Store, machine: Machine) -> Iterator[str]:
    from rich.filesize import decimal

    from dgbench.launch.estimate import estimate
    from dgbench.launch.local.slots import local_slots, suggestion_of_tf32
    from dgbench.launch.preflight import fetch_weights
    from dgbench.launch.room import kept_bytes

    if not (runs := runs_to_train(plan, store, ())):
        return
    fetch_weights(plan)
    workers = 1 if machine.on == "slurm" else machine.workers  # a cluster's are not this machine's
    n_trainings = sum(1 for _ in trainings(runs))
    slots = local_slots(machine.device, workers, plan.threads, plan, n_trainings)[:n_trainings]
    cost = estimate(plan, runs, slots)
    with_workers = f"with {names.count(len(slots), 'worker')} ({slots[0].device})"
    bound = "at most " * plan.has_patience
    yield f"Estimate: {bound}{names.duration(cost.seconds)} on this machine, {with_workers}."
    if plan.has_patience:
        yield "Times and sizes assume that patience ends no run early."
    if slots[0].device == "cuda" and plan.may_share_workers:
        yield "It times one run in each worker. Small runs share a worker, and so may end sooner."
    refined = sum(bool(run.parents) for run in runs)
    if n_trainings < len(runs):
        times, n = names.count(n_trainings - refined, "training"), len(runs) - refined
        yield f"Runs with the same updates are trained together: {n:,} runs in {times}."
    if any(run.parents and run.needs_data for run in runs):
        yield (
            "A refined run counts as one evaluation of each run that it uses. One that fits a "
            "model or adapts to the target takes a few times longer."
        )
    slowest = sorted(cost.run_seconds.items(), key=lambda item: -item[1])[:3]
    shares = ", ".join(f"{a} on {d} {names.duration(seconds)}" for (d, a), seconds in slowest)
    yield f"Workers' time: {names.duration(sum(cost.run_seconds.values()))} in all; {shares}."
    yield (
        f"Disk: {decimal(cost.result_bytes)} of results, {decimal(cost.checkpoint_bytes)} of "
        f"checkpoints while it runs, and {decimal(cost.cache_bytes)} of cache."
    )
    kept = kept_bytes(plan, runs)
    if kept.predictions or kept.weights:
        weights = (
            f"{'at most ' * bool(kept.more_weights)}{decimal(kept.weights + kept.more_weights)}"
        )
        yield (
            f"Kept files: {decimal(kept.predictions)} of predictions and {weights} of weights. "
            f"The store's disk has {decimal(free_bytes(store.root))} free."
        )
    if (hint := suggestion_of_tf32(plan, slots)) and len(runs) == sum(1 for _ in plan.runs()):
        yield hint
    if machine.on == "slurm":
        yield "For a node's own speed, run this on a node, for example under srun."
