"""The examples that one algorithm's selected models get right, and another's get wrong."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dgbench.report.scores.answers import Answers, NoAnswersError, ReadPredictions, answers_of
from dgbench.report.statistics.standings import Standings

#: How many examples are shown in each direction, and of how many pairs of algorithms.
MOST_EXAMPLES, MOST_PAIRS = 6, 3


class Example(NamedTuple):
    domain: str
    position: int
    name: str | int
    label: int
    #: Each algorithm's prediction, in the pair's order.
    predictions: tuple[int, int]
    #: How much more probability the right one gave to the label.
    gap: float


@dataclass(frozen=True)
class Disagreement:
    pair: tuple[str, str]
    #: By target, over all trials: both right, only the first, only the second, and neither.
    counts: dict[str, NDArray[np.int64]]
    #: From trial 0: some that only the first gets right, and some that only the second does.
    examples: tuple[list[Example], list[Example]]


def pairs_of(standings: Standings) -> list[tuple[str, str]]:
    """The declared pairs, or else the best row with the baseline, or with the second best."""
    shown, comparison = standings.rows, standings.comparison
    if declared := list(dict.fromkeys(_declared_pairs(standings))):
        return declared
    ranked = [label for label in dict.fromkeys([*comparison.means, *shown]) if label in shown]
    if len(ranked) < 2:
        return []
    if comparison.baseline not in shown:
        return [(ranked[0], ranked[1])]
    return [(next(each for each in ranked if each != comparison.baseline), comparison.baseline)]


def _declared_pairs(standings: Standings) -> Iterator[tuple[str, str]]:
    """By their labels here. In a table of several sweeps, a row's own label may be another's."""
    score_set = standings.score_sets[0]
    for tests in score_set.declared:
        for each in tests.plan.declared:
            first, second = (score_set.joint.label(tests.plan.origin.name, r) for r in each.rows)
            if first and second and first != second and {first, second} <= set(standings.shown):
                yield first, second


def disagreement(
    standings: Standings, pair: tuple[str, str], read: ReadPredictions
) -> Disagreement:
    """Raises NoAnswersError."""
    counts: dict[str, NDArray[np.int64]] = {}
    clearest: tuple[list[list[Example]], list[list[Example]]] = [], []
    for first, second in zip(*(_named(standings, label, read) for label in pair), strict=True):
        if first.domain != second.domain or not np.array_equal(first.positions, second.positions):
            raise NoAnswersError("they were scored on different examples")
        is_wrong = [each.predictions != each.labels for each in (first, second)]
        cells = 2 * is_wrong[0] + is_wrong[1]
        counts[first.target] = counts.get(first.target, 0) + np.bincount(cells, minlength=4)
        for cell, found in enumerate(clearest if first.trial == 0 else (), 1):
            found.append(_clearest(first, second, np.flatnonzero(cells == cell), cell == 1))
    return Disagreement(pair, counts, (_in_turns(clearest[0]), _in_turns(clearest[1])))


def _named(standings: Standings, label: str, read: ReadPredictions) -> Iterator[Answers]:
    try:
        yield from answers_of(standings.score_sets[0], standings.rows[label], read)
    except NoAnswersError as error:
        raise NoAnswersError(f"for {label}, {error}") from error


def _clearest(
    first: Answers, second: Answers, rows: NDArray[np.int64], is_first_right: bool
) -> list[Example]:
    gaps = (first.label_probabilities - second.label_probabilities) * (1 if is_first_right else -1)
    rows = rows[np.argsort(-gaps[rows], kind="stable")[:MOST_EXAMPLES]]
    names, one, other = first.names(), first.predictions, second.predictions
    return [
        Example(
            first.domain,
            int(first.positions[i]),
            names[i],
            int(first.labels[i]),
            (int(one[i]), int(other[i])),
            float(gaps[i]),
        )
        for i in rows
    ]


def _in_turns(by_domain: Sequence[Sequence[Example]]) -> list[Example]:
    """Every domain's clearest, then every domain's next, so that no domain fills the list."""
    rounds = (
        sorted(filter(None, each), key=lambda example: -example.gap)
        for each in itertools.zip_longest(*by_domain)
    )
    distinct = {(each.domain, each.position): each for each in itertools.chain(*rounds)}
    return list(distinct.values())[:MOST_EXAMPLES]
