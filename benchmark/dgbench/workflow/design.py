"""Advice on a planned sweep's design, from its own finished runs or from another sweep's."""

import math

from dgbench import names
from dgbench.caller import flag, flag_key, under_flag
from dgbench.design.advice import Advice, advise
from dgbench.design.cost import Budget
from dgbench.design.forecast import baseline_of
from dgbench.design.pilot import FEWEST_PILOT_TRIALS, columns_of, labels_of, read_pilot
from dgbench.errors import InputError
from dgbench.importing.run_source import source_of
from dgbench.planning.plan import Plan
from dgbench.progress import Reporter
from dgbench.significance.limits import FEWEST_TRIALS
from dgbench.store import Store
from dgbench.workflow import lookup
from dgbench.workflow.commands import overrides_as_typed

#: Advice that nobody asked for reads about this many results. A table reads them all.
_MOST_RUNS_UNASKED = 600


def advice_on(
    plan: Plan, store: Store, pilot: str | None, budget: str | int | None, reporter: Reporter
) -> Advice:
    if pilot is not None or budget is not None:
        return _asked_for(plan, store, pilot, budget, reporter)
    if len(labels_of(plan)) < 2 or plan.is_cut_short or not source_of(plan).can_launch:
        return Advice()
    try:
        if advice := _from(plan, plan, store, None, _MOST_RUNS_UNASKED):
            return advice
    except InputError as error:  # the runs can be listed whatever is wrong with their results
        reporter.warn(f"cannot say what this sweep would detect: {error}")
        return Advice()
    if not plan.declared:
        return Advice()
    return Advice([f"To see what this sweep would detect, {_how_to_get_a_pilot(plan)}."])


def _asked_for(
    plan: Plan, store: Store, name: str | None, typed: str | int | None, reporter: Reporter
) -> Advice:
    budget = None if typed is None else Budget.parse(typed)
    key = flag_key("budget" if name is None else "pilot")
    if len(labels_of(plan)) < 2:
        raise InputError(f"{plan.origin.name} has one row, and so no difference to detect", key)
    if name is None:
        if advice := _from(plan, plan, store, budget):
            return advice
        raise InputError(f"it needs a pilot: {_how_to_get_a_pilot(plan)}", key)
    with under_flag("pilot"):
        pilot = lookup.launched_plan(name, store, reporter)
    if not set(columns_of(pilot)) & set(columns_of(plan)):
        theirs, ours = (
            names.listing((f"{target} ({dataset})" for dataset, target in columns_of(each)), 6)
            for each in (pilot, plan)
        )
        raise InputError(f"{name} has none of this sweep's targets: {theirs}, and not {ours}", key)
    if advice := _from(pilot, plan, store, budget):
        return advice
    problem = (
        f"no row of {name} has all its scores in {FEWEST_PILOT_TRIALS} trials, so it shows no noise"
    )
    raise InputError(problem, key)


def _from(
    source: Plan, plan: Plan, store: Store, budget: Budget | None, most_runs: float = math.inf
) -> Advice | None:
    compared = [row for each in plan.declared for row in each.rows[::-1]]
    first_rows = list(dict.fromkeys(compared or filter(None, [baseline_of(plan)])))
    classes = [] if plan.merged else plan.origin.given_criteria()
    pilot = read_pilot(source, plan, store, first_rows, most_runs, classes)
    return advise(plan, pilot, budget) if pilot else None


def _how_to_get_a_pilot(plan: Plan) -> str:
    changes = [f"trials={FEWEST_TRIALS}", *["looks=[]"] * (len(plan.looks) > 1)]
    how = ""
    if plan.trials > FEWEST_TRIALS:
        late = " (tables will say that it was resized)" * bool(plan.declared)
        how = f" with {overrides_as_typed(changes)}{late}"
    return f"name a finished sweep with {flag('pilot')}, or launch it{how} and plan again"
