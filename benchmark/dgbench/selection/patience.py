"""Decides when patience ends a run. It reads the sources' validation splits and nothing else."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dgbench.api.metric import Metric
from dgbench.api.selection import Candidate, Evaluations, Split
from dgbench.selection import unanswered, views
from dgbench.store.results import Result


class Waiting:
    """Counts a run's evaluations since its best score."""

    def __init__(
        self, patience: int, metric: Metric, sources: Sequence[str], splits: Sequence[Split]
    ) -> None:
        """`splits` are all those that the run evaluates, in order."""
        self._patience, self._metric, self._sources = patience, metric, tuple(sources)
        self._splits = [(source, "out") for source in sources]
        self._rows = [splits.index(split) for split in self._splits]
        self._best: float | None = None
        self._waited = 0

    @property
    def is_over(self) -> bool:
        return self._waited >= self._patience

    def add(self, sums: Mapping[str, NDArray[Any]]) -> None:
        """Takes one evaluation's sums. The count begins at the first that has a score."""
        score = round(self._score(sums), 12)  # as the rules do, so that a tie is not better
        if not math.isnan(score) and (self._best is None or score > self._best):
            self._best, self._waited = score, 0
        elif self._best is not None:
            self._waited += 1

    def _score(self, sums: Mapping[str, NDArray[Any]]) -> float:
        own = {name: each[self._rows] for name, each in sums.items()}
        return validation_score(self._metric, self._sources, own)


def validation_score(
    metric: Metric, sources: Sequence[str], sums: Mapping[str, NDArray[Any]], pooled: bool = False
) -> float:
    """As the default rule takes it, from one evaluation's sums by source. Higher is better."""
    seen = {name: each[:, None].astype(np.float64) for name, each in sums.items()}
    splits = [(source, "out") for source in sources]
    result = Result(state="done", spec={}, provenance={}, steps=[0], splits=splits, sums=seen)
    if unanswered.domains(result):
        return math.nan
    run = Evaluations(result.steps, views.completed(result, metric.needs).by_split())
    candidate = Candidate(
        hparams={}, sources=tuple(sources), targets=(), main=run, extra={}, metric=metric
    )
    scored = [run.pooled(sources, "out")] if pooled else list(run.sums.values())
    return float(candidate.mean_score(scored)[0])
