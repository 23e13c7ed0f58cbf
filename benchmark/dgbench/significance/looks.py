"""Tests a declared comparison at its planned looks, with the error rate spent across them."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from dgbench.significance.difference import Difference, Floats, paired_tests
from dgbench.significance.limits import FEWEST_TRIALS, MOST_WITH_STRATA


def shares(looks: Sequence[int]) -> dict[int, float]:
    """Each look's share of the error rate. By a fraction f of the trials, f² of it is spent."""
    return {now: (now**2 - before**2) / looks[-1] ** 2 for before, now in pairwise([0, *looks])}


def at_looks(first: Floats, second: Floats, looks: Sequence[int], among: int) -> Difference:
    """The test at the latest look that found a difference, or else at the latest that was reached.

    The scores are trials × strata, with NaN if missing. `looks` ends with the last planned trial,
    and `among` is the number of declared comparisons. Before the first look there is no test.
    """
    if among > MOST_WITH_STRATA:
        first, second = first.mean(axis=1, keepdims=True), second.mean(axis=1, keepdims=True)
    found = Difference(float((first - second).mean()))
    for trials, share in shares(looks).items():
        ours, theirs = first[:trials], second[:trials]
        if len(ours) < trials or not np.isfinite([ours, theirs]).all():
            break
        if trials >= FEWEST_TRIALS:
            now = paired_tests(ours, theirs).difference((), among, share)
            found = now if now.is_real or not found.is_real else found
    return found
