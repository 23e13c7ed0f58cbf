"""Finds the selected runs whose scores lie far from those of the other trials.

It is a generalized extreme Studentized deviate test on each row. docs/statistics.md has the rule
and its rate of false alarms.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special  # type: ignore[import-untyped]  # scipy.stats is slow to import

from dgbench.report.scores.measures import WHOLE, Measure
from dgbench.report.scores.score_sets import ScoreSet

_LEVEL = 0.02
#: With many trials the test would name the ordinary tail of skewed noise, so this is the least t.
_LEAST_T = 6.0
#: It takes two trials to show what is usual for the third.
_FEWEST_TRIALS = 3
#: A row may have one stray for this many runs. Looking for several keeps them from hiding each
#: other.
_RUNS_PER_STRAY = 6
#: The degrees of freedom that other rows can vouch for, as one row may be noisier than the rest.
_MOST_BORROWED = 4
#: Scores are counts, so trials can agree exactly. The noise is never taken to be less than this
#: share of the scale: half a point.
_LEAST_NOISE = 0.005
#: An error in a label's units has no scale, so it counts as an error rate of this size.
_USUAL_ERROR = 0.25


class StrayRun(NamedTuple):
    algorithm: str
    target: str
    trial: int
    score: float
    #: The mean of the trials that are not strays.
    others: float


def of(score_set: ScoreSet) -> list[StrayRun]:
    """The strays among the rows that are compared, farthest first."""
    every = {label: parts[WHOLE] for label, parts in score_set.scores.items()} | score_set.hidden
    compared = {
        label: frame.to_numpy()
        for label, frame in every.items()
        if label not in score_set.outdated and np.isfinite(frame.to_numpy()).all()
    }
    if not compared:
        return []
    labels, scores = list(compared), np.array(list(compared.values()))
    is_stray = find(scores, _full_score(score_set.measure, float(np.median(abs(scores)))))
    others = scores.mean(axis=-1, where=~is_stray)
    found = [
        StrayRun(labels[i], score_set.targets[j], int(k), scores[i, j, k], others[i, j])
        for i, j, k in np.argwhere(is_stray)
    ]
    return sorted(found, key=lambda run: -abs(run.score - run.others))


def _full_score(measure: Measure, typical: float) -> float:
    if measure.has_units:
        return typical / _USUAL_ERROR
    if measure.percent:
        return 1
    return max(1, typical) if measure.criteria.metric.is_scale_free else typical


def find(scores: NDArray[np.float64], scale: float) -> NDArray[np.bool_]:
    """Marks the strays in rows × targets × trials. `scale` is the size of a full score."""
    rows, targets, trials = scores.shape
    strays, kept = np.zeros(scores.shape, dtype=bool), np.ones(scores.shape, dtype=bool)
    if trials < _FEWEST_TRIALS:
        return strays
    least = np.maximum(_variance_of_other_rows(scores), (_LEAST_NOISE * scale) ** 2)
    borrowed = min(_MOST_BORROWED, (rows - 1) * (trials - 1))
    row, cell = np.arange(rows), np.indices((rows, targets))
    for removed in range(1, max(1, targets * trials // _RUNS_PER_STRAY) + 1):
        # Each cell's farthest run is set against the rest. Then each row gives up its worst.
        count = kept.sum(axis=-1)
        gaps = abs(scores - scores.mean(axis=-1, where=kept, keepdims=True)) * kept
        trial, gap = gaps.argmax(axis=-1), gaps.max(axis=-1)
        rest = kept.copy()
        rest[*cell, trial] = False
        squares, left = (gaps**2).sum(axis=-1), scores.var(axis=-1, where=rest) * (count - 1)
        freedom = targets * (trials - 1) - removed
        in_row = (squares.sum(axis=-1, keepdims=True) - squares + left) / freedom
        variance = np.maximum.reduce([least, in_row, left / np.maximum(count - 2, 1)])
        with np.errstate(divide="ignore", invalid="ignore"):
            t = np.nan_to_num(gap * np.sqrt(count / (count - 1) / variance))
        t[count < _FEWEST_TRIALS] = -1
        target = t.argmax(axis=-1)
        kept[row, target, trial[row, target]] = False
        critical = -special.stdtrit(max(freedom, borrowed), _LEVEL / scores.size / 2)
        is_far = t[row, target] > max(critical, _LEAST_T)
        strays[is_far] = ~kept[is_far]
    return strays


def _variance_of_other_rows(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each row and target, the variance over trials that is typical of the other rows."""
    rows, _, trials = scores.shape
    if rows == 1:
        return np.zeros(scores.shape[:2])
    others = (np.arange(rows)[:, None] + np.arange(1, rows)) % rows
    median = np.median(scores.var(axis=-1, ddof=1)[others], axis=1)
    # An estimated variance is more often too small than too large.
    return np.asarray(median * (trials - 1) / special.chdtri(trials - 1, 0.5))
