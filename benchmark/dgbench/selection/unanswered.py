"""Finds the checkpoints that gave no prediction for some example, as its logits were not finite.

Their sums count such an example as wrong, which would pass for a real score.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from dgbench.api.metric import Scores, Sums
from dgbench.api.selection import Split
from dgbench.store.results import Result

#: The sums that show it. Imported runs have neither.
SUMS = frozenset({"examples", "predicted"})


def masked(scores: Scores, sums: Sums) -> Scores:
    """The scores, with NaN for those checkpoints. `sums` must cover all classes."""
    return np.where(_lacks_predictions(sums), np.nan, scores) if sums.keys() >= SUMS else scores


def steps(result: Result, wanted: Callable[[Split], bool]) -> set[int]:
    """The steps at which a wanted split lacks a prediction."""
    return {step for split, step in _cells(result) if wanted(split)}


def domains(result: Result) -> set[str]:
    """The domains that lack a prediction at some step."""
    return {domain for (domain, _), _ in _cells(result)}


def _cells(result: Result) -> list[tuple[Split, int]]:
    # One comparison of totals settles it for nearly every run, and a table may read a million.
    sums = result.sums
    if not sums.keys() >= SUMS or sums["predicted"].sum() == sums["examples"].sum():
        return []
    return [(result.splits[i], result.steps[j]) for i, j in np.argwhere(_lacks_predictions(sums))]


def _lacks_predictions(sums: Sums) -> NDArray[np.bool_]:
    return np.asarray(sums["predicted"].sum(axis=-1) < sums["examples"].sum(axis=-1))
