"""What a regression's selected models of trial 0 predicted, beside the labels."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dgbench.report.scores.answers import Answers, NoAnswersError, ReadPredictions, answers_of
from dgbench.report.statistics.disagreement import MOST_EXAMPLES
from dgbench.report.statistics.predicted_rows import of_each_row
from dgbench.report.statistics.standings import Standings
from dgbench.significance.paired import Floats

#: More would hide each other, and make a large file.
MOST_POINTS = 3000


@dataclass(frozen=True)
class Scatter:
    standings: Standings
    algorithm: str
    #: By target: [examples, 2], each a label and its prediction. They may be a sample.
    points: dict[str, Floats]
    #: How many there are in all.
    total: int


class Miss(NamedTuple):
    target: str
    domain: str
    position: int
    name: str | int
    label: float
    #: Each algorithm's, in the order in which they were given.
    predictions: tuple[float, ...]

    @property
    def error(self) -> float:
        return abs(self.predictions[0] - self.label)


def scatters(
    standings: Standings, read: ReadPredictions, only: Collection[str] | None = None
) -> tuple[list[Scatter], list[str]]:
    """One for each row that has all its predictions, and sentences on the others."""

    def sampled(label: str) -> Scatter:
        parts: dict[str, list[Floats]] = {}
        for each in _first_trial(standings, label, read):
            parts.setdefault(each.target, []).append(np.column_stack([each.labels, each.values]))
        whole = {target: np.concatenate(each) for target, each in parts.items()}
        total = sum(map(len, whole.values()))
        # At random, since every nth row of a series in time could be the same hour of each day.
        draw, share = np.random.default_rng(0).permutation, min(1, MOST_POINTS / total)
        points = {k: v[draw(len(v))[: max(1, int(share * len(v)))]] for k, v in whole.items()}
        return Scatter(standings, label, points, total)

    return of_each_row(standings, sampled, "plot of predictions", only)


def largest_errors(
    standings: Standings, labels: Sequence[str], read: ReadPredictions
) -> list[Miss]:
    """The first algorithm's: each domain's largest, then each domain's next, and so on.

    Raises NoAnswersError.
    """
    by_domain: dict[str, list[Miss]] = {}
    for every in zip(*(_first_trial(standings, label, read) for label in labels), strict=True):
        first = every[0]
        if not all(np.array_equal(first.positions, each.positions) for each in every):
            raise NoAnswersError("they were scored on different examples")
        names, values = first.names(), np.column_stack([each.values for each in every])
        rows = np.argsort(-abs(first.values - first.labels), kind="stable")[:MOST_EXAMPLES]
        by_domain.setdefault(first.domain, []).extend(
            Miss(first.target, first.domain, int(first.positions[i]), names[i], y, (*values[i],))
            for i, y in zip(rows, first.labels[rows].tolist(), strict=True)
        )
    turns = itertools.zip_longest(*map(_largest_first, by_domain.values()))
    chosen = [each for turn in turns for each in _largest_first([*filter(None, turn)])]
    return _largest_first(chosen[:MOST_EXAMPLES])


def _largest_first(misses: Sequence[Miss]) -> list[Miss]:
    return sorted(misses, key=lambda each: -each.error)


def _first_trial(standings: Standings, label: str, read: ReadPredictions) -> Iterator[Answers]:
    every = answers_of(standings.score_sets[0], standings.rows[label], read)
    return itertools.takewhile(lambda each: each.trial == 0, every)
