"""The sweep key `keep`, and which predictions are small enough to be kept without it."""

from collections.abc import Iterable
from typing import get_args

from dgbench.planning.plan import KeptKind

SMALL_RUN_BYTES = 10 * 10**6
SMALL_SWEEP_BYTES = 2 * 10**9


def kinds(*asked: Iterable[KeptKind]) -> tuple[KeptKind, ...]:
    """Each of them once, in a fixed order."""
    return tuple(kind for kind in get_args(KeptKind) if any(kind in each for each in asked))


def small_predictions(runs: int) -> int:
    """The most bytes of predictions that each of this many runs keeps unasked."""
    return min(SMALL_RUN_BYTES, SMALL_SWEEP_BYTES // max(1, runs))
