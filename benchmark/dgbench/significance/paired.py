"""Which differences in a table are real: the declared comparisons, and all other pairs.

Pure functions of the scores. docs/statistics.md gives the reasons for the method.
"""

import bisect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median

import numpy as np
from numpy.typing import ArrayLike

from dgbench.significance.difference import Difference as Difference
from dgbench.significance.difference import Floats as Floats
from dgbench.significance.difference import detectable as detectable
from dgbench.significance.difference import gaps, paired_tests, unbiased
from dgbench.significance.limits import ALPHA as ALPHA
from dgbench.significance.limits import FEWEST_TRIALS as FEWEST_TRIALS
from dgbench.significance.limits import MOST_TRIALS as MOST_TRIALS
from dgbench.significance.limits import POWER as POWER
from dgbench.significance.looks import at_looks

#: The share of `ALPHA` for the pairs that include the baseline. The other pairs share the rest.
BASELINE_SHARE = 0.8


@dataclass(frozen=True)
class Comparison:
    """The results of all the tests in one table."""

    trials: int
    higher_is_better: bool
    baseline: str | None
    #: The means of the algorithms that have a score in every trial, best first.
    means: Mapping[str, float]
    #: The other algorithms. They are not compared, but still count in the correction.
    incomplete: tuple[str, ...]
    #: Empty unless the baseline has a score in every trial.
    differences: Mapping[str, Difference]
    #: The algorithms that no other is shown to beat, so each may be the best. Empty if nothing was
    #: tested.
    unbeaten: frozenset[str]
    #: For each declared pair, the first's score minus the second's. This test also decides the
    #: pair's part in `differences` and `unbeaten`.
    declared: Mapping[tuple[str, str], Difference] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return len(self.means) + len(self.incomplete)

    @property
    def correction(self) -> float:
        """The factor by which each p-value against the baseline was multiplied."""
        return corrections(self.size, self.baseline is not None)[0]

    @property
    def explored(self) -> dict[str, Difference]:
        """Those of `differences` that were not declared."""
        declared = set(map(frozenset, self.declared))
        return {k: v for k, v in self.differences.items() if {k, self.baseline} not in declared}

    def is_gain(self, difference: Difference) -> bool:
        return (difference.mean > 0) == self.higher_is_better

    def deviation(self, algorithm: str | None = None) -> float:
        """The standard deviation of the differences from the baseline, for planning trials.

        Without `algorithm`, it is the median over the exploratory pairs. It is NaN if unknown.
        """
        wanted = [algorithm] if algorithm else self.explored
        found = [
            unbiased(difference.deviation, difference.freedom)
            for label, difference in self.differences.items()
            if label in wanted and difference.deviation > 0
        ]
        return median(found) if found else math.nan


def compare(
    scores: Mapping[str, ArrayLike],
    baseline: str | None = None,
    higher_is_better: bool = True,
    declared: Sequence[tuple[str, str]] = (),
    looks: Sequence[int] = (),
) -> Comparison:
    """Compares algorithms. `scores` has each one's score in each trial, with NaN if missing.

    If the targets were drawn independently, it may have an array of trials × targets instead.
    `declared` pairs share an error rate of their own. They are tested after each
    number of trials in `looks`, whose last is the number planned.
    """
    every = np.atleast_3d(np.array(list(scores.values()), dtype=np.float64))
    by_label, looks = dict(zip(scores, every, strict=True)), sorted(looks) or [every.shape[1]]
    tested = {(a, b): at_looks(by_label[a], by_label[b], looks, len(declared)) for a, b in declared}
    averages = dict(zip(scores, every.mean(axis=2), strict=True))
    return compare_around(tested, averages, baseline, higher_is_better)


def compare_around(
    tested: Mapping[tuple[str, str], Difference],
    scores: Mapping[str, Floats],
    baseline: str | None,
    higher_is_better: bool,
) -> Comparison:
    """Tests the pairs that `tested`, the results of the declared comparisons, leaves open."""
    if baseline is not None and baseline not in scores:
        raise KeyError(baseline)
    every, sign = np.array(list(scores.values())), 1 if higher_is_better else -1
    by_label, trials = zip(scores, every.mean(axis=1).tolist(), strict=True), every.shape[1]
    means = {label: mean for label, mean in by_label if math.isfinite(mean)}
    whole = {label: scores[label] for label in means}
    differences: dict[str, Difference] = {}
    unbeaten: frozenset[str] = frozenset()
    if trials >= FEWEST_TRIALS and len(whole) > 1:
        differences, beaten = _explore(whole, baseline, len(scores), sign)
        for (a, b), each in tested.items():
            beaten -= {(a, b), (b, a)}
            if each.is_real:
                beaten.add((a, b) if sign * each.mean < 0 else (b, a))
        unbeaten = frozenset(whole.keys() - {loser for loser, _ in beaten})
    elif baseline in means:
        differences = {
            k: Difference(v - means[baseline]) for k, v in means.items() if k != baseline
        }
    for (a, b), each in tested.items():
        if b == baseline and a in differences:
            differences[a] = each
        elif a == baseline and b in differences:
            differences[b] = each.reversed()
    return Comparison(
        trials=trials,
        higher_is_better=higher_is_better,
        baseline=baseline,
        means=dict(sorted(means.items(), key=lambda item: -sign * item[1])),
        incomplete=tuple(label for label in scores if label not in means),
        differences=differences,
        unbeaten=unbeaten,
        declared=tested,
    )


def _explore(
    scores: Mapping[str, Floats], baseline: str | None, size: int, sign: int
) -> tuple[dict[str, Difference], set[tuple[str, str]]]:
    """Tests every pair. Returns the differences from the baseline, and each (loser, winner).

    There are no strata here: under so large a correction, they make too many false claims.
    """
    labels, values = list(scores), np.array(list(scores.values()))[..., None]
    with_baseline, without = corrections(size, baseline is not None)
    is_baseline = np.array([label == baseline for label in labels])
    correction = np.where(is_baseline[:, None] | is_baseline, with_baseline, without)
    tests = paired_tests(values[:, None], values[None])
    is_beaten = (tests.p * correction < ALPHA) & (sign * tests.mean < 0)
    differences = {
        labels[i]: tests.difference((int(i), int(j)), with_baseline)
        for j in np.flatnonzero(is_baseline)
        for i in np.flatnonzero(~is_baseline)
    }
    return differences, {(labels[i], labels[j]) for i, j in np.argwhere(is_beaten)}


def corrections(algorithms: int, has_baseline: bool) -> tuple[float, float]:
    """Weighted Bonferroni factors: for a pair that includes the baseline, and for any other pair.

    Every pair counts, because the best algorithm is known only after the scores are seen.
    """
    pairs = math.comb(algorithms, 2)
    if not has_baseline or algorithms <= 2:
        return pairs, pairs
    with_baseline = algorithms - 1
    return with_baseline / BASELINE_SHARE, (pairs - with_baseline) / (1 - BASELINE_SHARE)


def trials_needed(
    difference: float, deviation: float, correction: float = 1, strata: float = 1
) -> int | None:
    """The fewest trials that detect this true difference with probability `POWER`.

    Returns None if that takes more than `MOST_TRIALS`.
    """
    counts = range(FEWEST_TRIALS, MOST_TRIALS + 1)
    position = bisect.bisect_left(
        counts, True, key=lambda n: detectable(deviation, n, correction, strata) <= abs(difference)
    )
    return counts[position] if position < len(counts) else None


def probability_of_improvement(
    scores: ArrayLike, baseline: ArrayLike, higher_is_better: bool = True
) -> float:
    """The share of the paired scores that beat the baseline's. A tie counts half."""
    gains = gaps(np.asarray(scores, np.float64), np.asarray(baseline, np.float64))
    return float(np.mean(1 + np.sign(gains if higher_is_better else -gains)) / 2)


def mean_ranks(means: ArrayLike, higher_is_better: bool = True) -> Floats:
    """Each algorithm's mean rank. `means` is algorithms × datasets.

    The best rank is 1, and tied algorithms share their ranks.
    """
    values = np.asarray(means, np.float64) * (1 if higher_is_better else -1)
    wins_less_losses = np.sign(gaps(values[:, None], values[None])).sum(axis=1)
    return np.asarray((len(values) + 1 - wins_less_losses).mean(axis=1) / 2)
