"""What a sweep would detect, as planned and with its budget divided in other ways."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from dgbench import names
from dgbench.caller import flag_key
from dgbench.design import noise, replay
from dgbench.design.cost import Budget, Cost, cost_of_a_trial
from dgbench.design.noise import Noise
from dgbench.design.pilot import Pilot, labels_of
from dgbench.errors import InputError
from dgbench.planning.plan import Plan
from dgbench.planning.sweep_file import MAX_RUNS, MAX_TRIALS
from dgbench.significance import power
from dgbench.significance.limits import FEWEST_TRIALS, MOST_WITH_STRATA
from dgbench.significance.paired import corrections

BASELINE = "ERM"
_ROUND_CANDIDATES = (1, 2, 3, 5, 10, 20, 50, 100, 200, 500)
#: A pilot is too rough to justify a change for less than this share.
_WORTH_A_CHANGE = 0.1


@dataclass(frozen=True)
class Test:
    """One comparison, and how it would be tested."""

    #: Empty for a typical row against the baseline.
    rows: tuple[str, ...]
    correction: float
    #: Whether independent targets are tested as strata, or only through their average.
    uses_strata: bool
    as_if_per_target: bool = False


@dataclass(frozen=True)
class Design:
    trials: int
    candidates: int
    #: As in a plan, the last is `trials`.
    looks: tuple[int, ...]
    cost: Cost
    #: For each test. Infinite with too few trials, and NaN if the pilot shows no noise.
    detects: tuple[float, ...]
    #: Against a search with all the pilot's candidates, ± its error. NaN with more than those.
    score_lost: tuple[float, float]

    @property
    def hardest(self) -> float:
        return max((each for each in self.detects if not math.isnan(each)), default=math.nan)

    @property
    def blur(self) -> float:
        """A search that is too small can move a difference by about as much as it may lose."""
        lost = sum(self.score_lost)
        return self.hardest + (lost if lost > 0 else 0)


def planned_trials(plan: Plan) -> int:
    return plan.looks[-1] if plan.looks else plan.trials


def baseline_of(plan: Plan) -> str | None:
    return names.find(BASELINE, labels_of(plan))


class Forecast:
    def __init__(self, plan: Plan, pilot: Pilot) -> None:
        self.plan, self.pilot = plan, pilot
        self._replayed = cache(lambda candidates: replay.replayed(pilot, candidates))
        correction = corrections(len(labels_of(plan)), baseline_of(plan) is not None)[0]
        self.tests = [
            Test(each.rows, plan.among, plan.among <= MOST_WITH_STRATA) for each in plan.declared
        ] or [Test((), correction, uses_strata=False)]
        self.planned = self.design(planned_trials(plan), plan.candidates)

    def design(self, trials: int, candidates: int) -> Design:
        looks = self._looks(trials)
        is_covered = candidates <= self.pilot.candidates
        return Design(
            trials,
            candidates,
            looks,
            cost_of_a_trial(self.plan, self.pilot, candidates).times(trials),
            tuple(self.detects(test, looks, candidates) for test in self.tests),
            replay.score_lost(self.pilot, candidates) if is_covered else (math.nan, math.nan),
        )

    def detects(self, test: Test, looks: Sequence[int], candidates: int) -> float:
        if looks[-1] < FEWEST_TRIALS:
            return math.inf
        if not (found := self.noise(test, candidates)):
            return math.nan
        variances = found.variances if test.uses_strata else found.variances.sum(keepdims=True)
        return power.detectable_at_looks(variances, looks, test.correction)

    def noise(self, test: Test, candidates: int) -> Noise | None:
        scores = self._replayed(min(candidates, self.pilot.candidates))
        strata = noise.strata_of(self.plan, test.as_if_per_target)
        return noise.typical_noise(self.pilot, scores, self.pairs(test), strata)

    def pairs(self, test: Test) -> list[tuple[str, ...]]:
        """The pilot's pairs of rows whose noise is taken for this test's."""
        if test.rows and self.pilot.rows.keys() >= set(test.rows):
            return [test.rows]
        return noise.pairs_for(self.pilot, test.rows, baseline_of(self.plan) or BASELINE)

    def alternatives(self, budget: Budget | None) -> list[Design]:
        """For each of a few numbers of candidates, the most trials that the budget buys."""
        plan, found = self.plan, dict[int, tuple[int, int]]()
        limit = budget or Budget(self.planned.cost.runs)
        costs = {k: cost_of_a_trial(plan, self.pilot, k) for k in self._candidates()}
        if limit.is_time and not costs[1].seconds > 0:
            raise InputError(
                "the pilot recorded no times; give a number of runs", flag_key("budget")
            )
        for candidates, each in costs.items():
            trials = min(limit.how_many(each), MAX_TRIALS, MAX_RUNS // each.runs)
            if trials >= FEWEST_TRIALS:
                # More candidates for no more runs means that they all draw the same values.
                found.setdefault(each.runs, (trials, candidates))
        if budget and not found:
            raise InputError(
                f"it is too small: {FEWEST_TRIALS} trials of one candidate take "
                f"{costs[1].times(FEWEST_TRIALS)}",
                flag_key("budget"),
            )
        if not budget:
            found[costs[plan.candidates].runs] = self.planned.trials, plan.candidates
        # Of designs with equally many trials, only the largest search uses the budget.
        largest = dict(sorted(found.values()))
        return [self.design(*each) for each in largest.items()]

    def suggestion(self, designs: Sequence[Design]) -> Design | None:
        """The design with the least `blur`, among those whose candidates the pilot covers.

        A sweep that searches is never told to stop searching, which would change its question.
        Nor is a refined row's search changed, since the pilot cannot show what that would do.
        """
        if any(row.refines for dataset in self.plan.datasets for row in dataset.algorithms):
            same = [each for each in designs if each.candidates == self.plan.candidates]
            return same[0] if same and math.isfinite(same[0].hardest) else None
        fewest = min(2, self.plan.candidates, max(each.candidates for each in designs))
        usable = [e for e in designs if e.candidates >= fewest and math.isfinite(e.hardest)]
        covered = [each for each in usable if each.candidates <= self.pilot.candidates]
        if not covered:
            return min(usable, key=lambda e: abs(e.candidates - self.plan.candidates), default=None)
        best = min(covered, key=lambda each: each.blur)
        same = [each for each in usable if each.candidates == self.plan.candidates]
        return same[0] if same and best.blur > (1 - _WORTH_A_CHANGE) * same[0].blur else best

    def _candidates(self) -> list[int]:
        most = max(self.plan.candidates, self.pilot.candidates)
        round_ones = [each for each in _ROUND_CANDIDATES if each < most]
        return sorted({*round_ones, self.plan.candidates, self.pilot.candidates})

    def _looks(self, trials: int) -> tuple[int, ...]:
        """The plan's looks, at the same fractions of these trials."""
        scaled = {round(look * trials / planned_trials(self.plan)) for look in self.plan.looks}
        return tuple(sorted({look for look in scaled if look >= FEWEST_TRIALS} | {trials}))
