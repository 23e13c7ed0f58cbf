"""Where a new site's score will lie, under a normal random-effects model of the sites' scores.

With few sites, the variance between them is barely known, and an interval that rests on one
estimate of it misses often. This one averages over the variance's confidence distribution, which
comes from the generalised Q statistic. docs/new-site.md compares it with other methods.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special  # type: ignore[import-untyped]

from dgbench.significance.difference import Floats

LEVEL = 0.9
FEWEST_SITES = 4
_GRID = 400
#: Of the variance of all scores. It keeps the weight of a site without sampling noise finite.
_LEAST_VARIANCE = 1e-12


class Interval(NamedTuple):
    low: float
    middle: float
    high: float


def prediction_interval(scores: Floats, variances: Floats, noise: float = 0) -> Interval:
    """Takes each site's score and its sampling variance, on a scale that has no bounds.

    The interval is for a new site's true score or, with `noise`, for a measurement of that score
    which has this sampling variance.
    """
    spread = float(scores.var(ddof=1) + np.median(variances))
    if not spread:
        return Interval(*[float(scores[0])] * 3)
    # Even steps of an angle cover all deviations between sites, from 0 to infinity.
    between = spread * np.tan(np.linspace(0, np.pi / 2, _GRID, endpoint=False)) ** 2
    weights = 1 / (np.maximum(variances, _LEAST_VARIANCE * spread) + between[:, None])
    means = weights @ scores / weights.sum(axis=1)
    q = (weights * (scores - means[:, None]) ** 2).sum(axis=1)
    confidence = special.chdtrc(len(scores) - 1, q)
    # Each step's share goes half to either end. What lies below a variance of 0 goes to 0.
    shares = np.diff((confidence[1:] + confidence[:-1]) / 2, prepend=0, append=1)
    deviations = np.sqrt(between + 1 / weights.sum(axis=1) + noise)

    def excess(score: float, level: float) -> float:
        return float(special.ndtr((score - means) / deviations) @ shares) - level

    reach, levels = 2 * deviations.max(), [(1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2]
    ends, tolerance = (scores.min() - reach, scores.max() + reach), 1e-9 * spread**0.5
    return Interval(*(optimize.brentq(excess, *ends, (each,), tolerance) for each in levels))
