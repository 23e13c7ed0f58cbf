"""Decides when patience ends a run. It reads the sources' validation splits and nothing else."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from dgbench.api.metric import Metric
from dgbench.api.selection import Split
from dgbench.selection.validation import SourceValidation


class Waiting:
    """Counts a run's evaluations since its best score."""

    def __init__(
        self, patience: int, metric: Metric, sources: Sequence[str], splits: Sequence[Split]
    ) -> None:
        """`splits` are all those that the run evaluates, in order."""
        self._patience, self._validation = patience, SourceValidation(metric, sources, splits)
        self._best: float | None = None
        self._waited = 0

    @property
    def is_over(self) -> bool:
        return self._waited >= self._patience

    def add(self, sums: Mapping[str, NDArray[Any]]) -> None:
        """Takes one evaluation's sums. The count begins at the first that has a score."""
        score = self._validation.score(sums)
        if not math.isnan(score) and (self._best is None or score > self._best):
            self._best, self._waited = score, 0
        elif self._best is not None:
            self._waited += 1
