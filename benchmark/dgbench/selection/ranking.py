"""The order in which a rule prefers a search's candidates, for replaying smaller searches."""

from collections.abc import Sequence
from dataclasses import replace

from dgbench.errors import blaming
from dgbench.planning.plan import Plan
from dgbench.selection.criteria import Criteria
from dgbench.selection.selector import ScoredRun, Selection, decide


def searches(plan: Plan) -> list[list[int]]:
    """The trials of each search. Only selection across trials has more than one in a search."""
    trials = range(plan.trials)
    return [list(trials)] if plan.select == "across-trials" else [[trial] for trial in trials]


def ranked(
    plan: Plan, criteria: Criteria, rule: str, by_trial: Sequence[Sequence[ScoredRun | None]]
) -> list[list[Selection]]:
    """What each candidate would report in these trials, best first. Empty if a run is missing."""
    if not all(all(scored_runs) for scored_runs in by_trial):
        return []

    def at_its_best(scored_run: ScoredRun) -> ScoredRun:
        """Keeps only the run's best step, so that each round need not scan every step again."""
        with blaming(f"the rule {rule}"):
            best = criteria.choose(rule, [scored_run.scores])
        return replace(scored_run, scores={best[1]: scored_run.scores[best[1]]} if best else {})

    found = []
    left = [[at_its_best(scored_run) for scored_run in filter(None, trial)] for trial in by_trial]
    while left[0] and (chosen := decide(plan, criteria, rule, left)):
        found.append(chosen)
        left = [[e for e in trial if e.run.candidate != chosen[0].candidate] for trial in left]
    return found
