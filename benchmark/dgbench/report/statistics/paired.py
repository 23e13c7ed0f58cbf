"""Which differences between algorithms are real: paired t-tests, with the trial as the unit.

Pure functions of one score for each trial. docs/statistics.md gives the reasons for the method.
"""

import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special  # type: ignore[import-untyped]  # scipy.stats is slow to import

Floats: TypeAlias = NDArray[np.float64]

#: The chance that a table makes any false claim, by an arrow or by a row that is not bold.
ALPHA = 0.05
#: The share of `ALPHA` for the pairs that include the baseline. The other pairs share the rest.
BASELINE_SHARE = 0.8
POWER = 0.8
FEWEST_TRIALS, MOST_TRIALS = 3, 10_000
#: Differences below this fraction of the scores are rounding errors from the order of additions.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Difference:
    """A score minus the baseline's. With too few trials, all fields but `mean` are NaN."""

    mean: float
    #: The standard deviation of the trials' differences.
    deviation: float = math.nan
    #: The interval excludes 0 exactly when `p` is below `ALPHA`. Both are corrected for multiple
    #: comparisons.
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan

    @property
    def is_real(self) -> bool:
        return self.p < ALPHA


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

    @property
    def size(self) -> int:
        return len(self.means) + len(self.incomplete)

    @property
    def correction(self) -> float:
        """The factor by which each p-value against the baseline was multiplied."""
        return corrections(self.size, self.baseline is not None)[0]

    def is_gain(self, difference: Difference) -> bool:
        return (difference.mean > 0) == self.higher_is_better

    def deviation(self, algorithm: str | None = None) -> float:
        """The standard deviation of the differences from the baseline, for planning trials.

        Without `algorithm`, it is the median over all algorithms. It is NaN if unknown.
        """
        found = [
            difference.deviation
            for label, difference in self.differences.items()
            if algorithm in (None, label) and difference.deviation > 0
        ]
        if not found:
            return math.nan
        # With few trials, an estimated standard deviation is more often too small than too large.
        freedom = self.trials - 1
        return median(found) / math.sqrt(special.chdtri(freedom, 0.5) / freedom)


def compare(
    scores: Mapping[str, ArrayLike], baseline: str | None = None, higher_is_better: bool = True
) -> Comparison:
    """Compares algorithms. `scores` has each one's score in each trial, with NaN if missing."""
    if baseline is not None and baseline not in scores:
        raise KeyError(baseline)
    every = np.array(list(scores.values()), dtype=np.float64)
    is_complete = np.asarray(np.isfinite(every).all(axis=1))
    labels = [label for label, keep in zip(scores, is_complete, strict=True) if keep]
    values, trials, sign = every[is_complete], every.shape[1], 1 if higher_is_better else -1
    means = dict(zip(labels, values.mean(axis=1).tolist(), strict=True))
    differences: dict[str, Difference] = {}
    unbeaten: frozenset[str] = frozenset()
    if trials >= FEWEST_TRIALS and len(labels) > 1:
        with_baseline, without = corrections(len(scores), baseline is not None)
        is_baseline = np.array([label == baseline for label in labels])
        correction = np.where(is_baseline[:, None] | is_baseline, with_baseline, without)
        mean, deviation, p = _test(values[:, None], values[None], correction)
        is_beaten = ((p < ALPHA) & (sign * mean < 0)).any(axis=1)
        unbeaten = frozenset(labels[i] for i in np.flatnonzero(~is_beaten))
        if baseline in means:
            j, reach = labels.index(baseline), _critical(trials, with_baseline) / math.sqrt(trials)
            for i in np.flatnonzero(~is_baseline):
                half = reach * deviation[i, j]
                if not half and _sign_test(trials) * with_baseline >= ALPHA:
                    half = math.inf
                figures = mean[i, j], deviation[i, j], mean[i, j] - half, mean[i, j] + half, p[i, j]
                differences[labels[i]] = Difference(*map(float, figures))
    elif baseline in means:
        differences = {
            k: Difference(v - means[baseline]) for k, v in means.items() if k != baseline
        }
    return Comparison(
        trials=trials,
        higher_is_better=higher_is_better,
        baseline=baseline,
        means=dict(sorted(means.items(), key=lambda item: -sign * item[1])),
        incomplete=tuple(label for label in scores if label not in means),
        differences=differences,
        unbeaten=unbeaten,
    )


def corrections(algorithms: int, has_baseline: bool) -> tuple[float, float]:
    """Weighted Bonferroni factors: for a pair that includes the baseline, and for any other pair.

    Every pair counts, because the best algorithm is known only after the scores are seen.
    """
    pairs = math.comb(algorithms, 2)
    if not has_baseline or algorithms <= 2:
        return pairs, pairs
    with_baseline = algorithms - 1
    return with_baseline / BASELINE_SHARE, (pairs - with_baseline) / (1 - BASELINE_SHARE)


def detectable(deviation: float, trials: int, correction: float = 1) -> float:
    """The true difference that the test detects with probability `POWER`."""
    shift = special.nctdtrinc(trials - 1, 1 - POWER, _critical(trials, correction))
    return float(shift * deviation / math.sqrt(trials))


def trials_needed(difference: float, deviation: float, correction: float = 1) -> int | None:
    """The fewest trials that detect this true difference with probability `POWER`.

    Returns None if that takes more than `MOST_TRIALS`.
    """
    counts = range(FEWEST_TRIALS, MOST_TRIALS + 1)
    position = bisect.bisect_left(
        counts, True, key=lambda n: detectable(deviation, n, correction) <= abs(difference)
    )
    return counts[position] if position < len(counts) else None


def probability_of_improvement(
    scores: ArrayLike, baseline: ArrayLike, higher_is_better: bool = True
) -> float:
    """The share of the paired scores that beat the baseline's. A tie counts half."""
    gains = _gaps(np.asarray(scores, np.float64), np.asarray(baseline, np.float64))
    return float(np.mean(1 + np.sign(gains if higher_is_better else -gains)) / 2)


def mean_ranks(means: ArrayLike, higher_is_better: bool = True) -> Floats:
    """Each algorithm's mean rank. `means` is algorithms × datasets.

    The best rank is 1, and tied algorithms share their ranks.
    """
    values = np.asarray(means, np.float64) * (1 if higher_is_better else -1)
    wins_less_losses = np.sign(_gaps(values[:, None], values[None])).sum(axis=1)
    return np.asarray((len(values) + 1 - wins_less_losses).mean(axis=1) / 2)


def _test(first: Floats, second: Floats, correction: Floats) -> tuple[Floats, Floats, Floats]:
    """The mean, standard deviation and corrected p-value of differences along the last axis."""
    gaps = _gaps(first, second)
    trials, mean, deviation = gaps.shape[-1], gaps.mean(axis=-1), gaps.std(axis=-1, ddof=1)
    varies = deviation > _ROUNDING * np.maximum(abs(first), abs(second)).max(axis=-1)
    t = abs(mean) * math.sqrt(trials) / np.where(varies, deviation, 1)
    # Scores are counts, so a few trials can agree by chance, and t would then be infinite.
    p_if_constant = np.where(mean == 0, 1, _sign_test(trials))
    p = np.where(varies, 2 * special.stdtr(trials - 1, -t), p_if_constant)
    return mean, deviation * varies, np.minimum(1, p * correction)


def _gaps(first: Floats, second: Floats) -> Floats:
    return np.where(np.isclose(first, second, rtol=_ROUNDING, atol=0), 0, first - second)


def _sign_test(trials: int) -> float:
    """The sign test's two-sided p-value when all trials agree."""
    return 2.0 ** (1 - trials)


def _critical(trials: int, correction: float) -> float:
    return -float(special.stdtrit(trials - 1, ALPHA / correction / 2))
