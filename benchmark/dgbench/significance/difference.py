"""The test of one difference, and what it can detect. docs/statistics.md gives the reasons."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special  # type: ignore[import-untyped]  # scipy.stats is slow to import

from dgbench.significance.limits import ALPHA, POWER

Floats: TypeAlias = NDArray[np.float64]

#: Differences below this fraction of the scores are rounding errors from the order of additions.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Difference:
    """One score minus another. With too few trials, all fields but `mean` are NaN."""

    mean: float
    #: The standard deviation of one trial's difference.
    deviation: float = math.nan
    #: The interval excludes 0 exactly when `p` is below `ALPHA`. Both are corrected for multiple
    #: comparisons, and for looks.
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan
    #: How many trials it rests on, the test's degrees of freedom, and what p was multiplied by.
    trials: int = 0
    freedom: float = math.nan
    correction: float = math.nan
    #: The share of its error rate that this look had, which `correction` includes.
    share: float = 1

    @property
    def is_real(self) -> bool:
        return self.p < ALPHA

    @property
    def strata(self) -> float:
        """How many equally noisy strata would give the test its degrees of freedom."""
        return self.freedom / (self.trials - 1)

    def reversed(self) -> "Difference":
        return replace(self, mean=-self.mean, low=-self.high, high=-self.low)


class Tests(NamedTuple):
    """Each array has a value for each pair that was tested."""

    trials: int
    mean: Floats
    deviation: Floats
    freedom: Floats
    #: Not yet corrected.
    p: Floats

    def difference(self, index: tuple[int, ...], among: float, share: float = 1) -> Difference:
        correction = among / share
        mean, deviation, freedom, p = (float(each[index]) for each in self[1:])
        half = critical(freedom, correction) * deviation / math.sqrt(self.trials)
        if not half and _sign_test(self.trials) * correction >= ALPHA:
            half = math.inf
        p = min(1.0, p * correction)
        low, high = mean - half, mean + half
        return Difference(mean, deviation, low, high, p, self.trials, freedom, correction, share)


def paired_tests(first: Floats, second: Floats) -> Tests:
    """Takes arrays whose last axes are trials × strata. With one stratum, it is the paired t-test.

    With more, it is Welch's test of the mean over the strata, each with a variance of its own.
    """
    differences = gaps(first, second)
    trials, strata = differences.shape[-2:]
    variances, mean = differences.var(axis=-2, ddof=1), differences.mean(axis=(-2, -1))
    total = variances.sum(axis=-1)
    deviation = np.sqrt(total) / strata
    varies = deviation > _ROUNDING * np.maximum(abs(first), abs(second)).max(axis=(-2, -1))
    shares = variances / np.where(varies, total, 1)[..., None]
    freedom = (trials - 1) / np.where(varies, (shares**2).sum(axis=-1), 1)
    t = abs(mean) * math.sqrt(trials) / np.where(varies, deviation, 1)
    # Scores are counts, so a few trials can agree by chance, and t would then be infinite.
    p_if_constant = np.where(mean == 0, 1, _sign_test(trials))
    p = np.where(varies, 2 * special.stdtr(freedom, -t), p_if_constant)
    return Tests(trials, mean, deviation * varies, freedom, p)


def gaps(first: Floats, second: Floats) -> Floats:
    return np.where(np.isclose(first, second, rtol=_ROUNDING, atol=0), 0, first - second)


@lru_cache
def critical(freedom: float, correction: float) -> float:
    return -float(special.stdtrit(freedom, ALPHA / correction / 2))


def detectable(deviation: float, trials: int, correction: float = 1, strata: float = 1) -> float:
    """The true difference that the test detects with probability `POWER`."""
    freedom = (trials - 1) * strata
    shift = special.nctdtrinc(freedom, 1 - POWER, critical(freedom, correction))
    return float(shift * deviation / math.sqrt(trials))


def unbiased(deviation: float, freedom: float) -> float:
    """With few trials, an estimated standard deviation is more often too small than too large."""
    return deviation / math.sqrt(special.chdtri(freedom, 0.5) / freedom)


def _sign_test(trials: int) -> float:
    """The sign test's two-sided p-value when all trials agree."""
    return 2.0 ** (1 - trials)
