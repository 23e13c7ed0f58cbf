"""What a test would detect with unequal strata and planned looks, before it has any scores."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy import special  # type: ignore[import-untyped]

from dgbench.significance.difference import Floats, detectable
from dgbench.significance.limits import ALPHA, POWER
from dgbench.significance.looks import shares

#: Enough simulated sweeps for an error of about 1%.
_SWEEPS = 4000
#: How often `plausible_factors` covers the truth.
COVERAGE = 0.9


def detectable_at_looks(variances: Floats, looks: Sequence[int], correction: float = 1) -> float:
    """The true difference that `at_looks` finds with probability `POWER`, under normal noise.

    One trial's difference is the sum of a part from each stratum, with these variances.
    """
    if len(variances) == len(looks) == 1:
        return detectable(float(np.sqrt(variances[0])), looks[0], correction)
    random, shape = np.random.default_rng(0), (_SWEEPS, len(variances))
    total, squares, least = np.zeros(shape), np.zeros(shape), np.full(_SWEEPS, np.inf)
    for (before, trials), share in zip(pairwise([0, *looks]), shares(looks).values(), strict=True):
        # The new trials' sums and sums of squares are drawn, so the work does not grow with them.
        added = trials - before
        mean = random.normal(size=shape) / np.sqrt(added)
        total += added * mean
        squares += added * mean**2 + random.gamma((added - 1) / 2, 2, shape)
        estimated = variances * (squares - total**2 / trials) / (trials - 1)
        critical = -special.stdtrit(freedom(estimated, trials), ALPHA * share / correction / 2)
        half = critical * np.sqrt(estimated.sum(axis=1) / trials)
        # Each sweep finds any true difference that lifts an interval of its own above 0.
        least = np.minimum(least, half - (total * np.sqrt(variances)).sum(axis=1) / trials)
    return float(np.quantile(least, POWER))


def freedom(variances: Floats, trials: int) -> Floats:
    """Welch's degrees of freedom for a sum of variances. The last axis is the strata."""
    return np.asarray((trials - 1) * variances.sum(axis=-1) ** 2 / (variances**2).sum(axis=-1))


def plausible_factors(freedom: float) -> tuple[float, float]:
    """How many times an `unbiased` standard deviation the true one may be, at least and at most."""
    tail = (1 - COVERAGE) / 2
    low, high = np.sqrt(special.chdtri(freedom, 0.5) / special.chdtri(freedom, [tail, 1 - tail]))
    return float(low), float(high)
