"""Selecting a step of one run by itself, for `run`, `export` and its kept files."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dgbench import names
from dgbench.api.selection import Domains
from dgbench.caller import flag, flag_key
from dgbench.errors import InputError
from dgbench.planning.plan import Plan, Run, ScoreTarget
from dgbench.planning.sweep_file import DEFAULT_RULE
from dgbench.selection import views
from dgbench.selection.criteria import Criteria, load_criteria
from dgbench.store.results import Result


class SelectedStep(NamedTuple):
    step: int
    #: The rule's score for this step.
    score: float


def roles_in(run: Run) -> Domains:
    """The roles of the run's domains.

    A rule's extra run may hold out a coarse source. That domain cannot be scored, so it does not
    count as a target.
    """
    coarse = run.spec.hierarchy.coarse_domains if run.spec.hierarchy else ()
    targets = tuple(domain for domain in run.spec.held_out if domain not in coarse)
    return replace(run.roles, targets=targets)


def needs_other_runs(criteria: Criteria, run: Run) -> bool:
    return any(rule.extra_runs(run.roles) for rule in criteria.rules.values())


def select_step(criteria: Criteria, run: Run, result: Result) -> SelectedStep | None:
    """Selects with the only rule in `criteria`. None if no checkpoint can be selected."""
    [name] = criteria.rules
    result = views.completed(result, criteria.needs)
    scores = views.selection_scores(name, criteria, run.spec.hparams, roles_in(run), result, {})
    winner = criteria.choose(name, [scores])
    return None if winner is None else SelectedStep(winner[1], scores[winner[1]])


def target_score(
    criteria: Criteria, run: Run, score_target: ScoreTarget, result: Result, step: int
) -> float:
    result = views.completed(result, criteria.needs)
    return views.target_scores(criteria, roles_in(run).targets, score_target, result)[step]


def criteria_for(
    plan: Plan, run: Run, rule: str | None = None, plugins: Sequence[Path | type] = ()
) -> Criteria:
    """With one rule, which can judge this run by itself.

    By default it is the sweep's first such rule that is no oracle, or else the default rule.
    """
    load = partial(load_criteria, plan, metric=plan.select_metric, plugins=plugins)
    if rule:
        if needs_other_runs(criteria := load([rule]), run):
            raise InputError(f"{flag('rule', rule)} needs several runs, and cannot judge one")
        return criteria
    for name in () if run.extra_for else plan.rules:
        criteria = load([name])
        if not (criteria.rules[name].oracle or needs_other_runs(criteria, run)):
            return criteria
    return load([DEFAULT_RULE])


def required_step(criteria: Criteria, run: Run, result: Result) -> int:
    if (selected := select_step(criteria, run, result)) is None:
        raise InputError(
            f"{run} has no checkpoint to select: it diverged early, or its logits are NaN or "
            "infinite"
        )
    return selected.step


def check_step(step: int, result: Result) -> None:
    if step not in result.steps:
        steps = names.listing(map(str, result.steps), 20) or "no step"
        raise InputError(f"the run was evaluated at {steps}, and not at {step}", flag_key("step"))
