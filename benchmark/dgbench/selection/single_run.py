"""Selecting a step of one run that was trained outside a launch, by `run` or `export`."""

from dataclasses import replace
from typing import NamedTuple

from dgbench.api.selection import Domains
from dgbench.planning.plan import Run, ScoreTarget
from dgbench.selection import views
from dgbench.selection.criteria import Criteria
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
    return replace(run.dataset.roles(run.spec.held_out), targets=targets)


def needs_other_runs(criteria: Criteria, run: Run) -> bool:
    roles = run.dataset.roles(run.spec.held_out)
    return any(rule.extra_runs(roles) for rule in criteria.rules.values())


def select_step(criteria: Criteria, run: Run, result: Result) -> SelectedStep | None:
    """Selects with the only rule in `criteria`. None if no checkpoint can be selected."""
    [(name, rule)] = criteria.rules.items()
    result = views.completed(result, criteria.needs)
    scores = views.selection_scores(name, criteria, run.spec.hparams, roles_in(run), result, {})
    winner = rule.choose([scores])
    return None if winner is None else SelectedStep(winner[1], scores[winner[1]])


def target_score(
    criteria: Criteria, run: Run, score_target: ScoreTarget, result: Result, step: int
) -> float:
    result = views.completed(result, criteria.needs)
    return views.target_scores(criteria, roles_in(run).targets, score_target, result)[step]
