"""Replays a pilot's searches with fewer candidates."""

import math

import numpy as np
from numpy.typing import NDArray

from dgbench.design.pilot import Pilot, Searches
from dgbench.significance.difference import Floats

#: Enough for an error well below the pilot's own. A large pilot needs fewer.
_REPLAYS, _MOST_VALUES = 64, 4_000_000


def replayed(pilot: Pilot, candidates: int) -> dict[str, Floats]:
    """Each row's reported scores in smaller searches, as replays × columns × trials.

    As in a real sweep, every search has the defaults, and all rows try the same draws. A search
    in which nothing can be selected is given the whole search's score.
    """
    orders = _orders(pilot, min(candidates, pilot.candidates))
    return {label: _reported(row, orders) for label, row in pilot.rows.items()}


def score_lost(pilot: Pilot, candidates: int) -> tuple[float, float]:
    """How much worse the mean of all trained rows is than with the whole search, ± its error."""
    if not (labels := [label for label in pilot.rows if label not in pilot.refined]):
        return (0.0, 0.0) if candidates == pilot.candidates else (math.nan, math.nan)
    whole, fewer = (
        np.mean([scores[label] for label in labels], axis=(0, 1))
        for scores in (replayed(pilot, each) for each in (pilot.candidates, candidates))
    )
    weights = [1 / len(d.targets[0]) for d in pilot.plan.datasets for _ in d.targets[0]]
    by_trial = np.average(whole - fewer, axis=0, weights=weights)
    sign = 1 if pilot.criteria.metric.higher_is_better else -1
    return sign * float(by_trial.mean()), float(by_trial.std(ddof=1)) / math.sqrt(pilot.trials)


def _orders(pilot: Pilot, candidates: int) -> NDArray[np.intp]:
    """The candidates of each replay, as replays × columns × trials × candidates."""
    columns, others = len(pilot.columns), pilot.candidates - 1
    if candidates in (1, pilot.candidates):
        return np.arange(candidates).reshape(1, 1, 1, -1)
    has_own_draws = bool(pilot.plan.datasets[0].targets[0][0].draw)
    shape = columns if has_own_draws else 1, pilot.trials if pilot.plan.select == "per-trial" else 1
    most = max(1, _MOST_VALUES // (columns * pilot.trials * candidates))
    # Every rotation of a shuffled order is used, so that each candidate is tried equally often.
    shuffles = math.ceil(min(_REPLAYS, most) / others)
    shuffled = 1 + np.random.default_rng(0).random((shuffles, *shape, others)).argsort(axis=-1)
    turns = range(0, others, math.ceil(others / most))
    drawn = np.concatenate([np.roll(shuffled, t, axis=-1)[..., : candidates - 1] for t in turns])
    return np.insert(drawn, 0, 0, axis=-1)


def _reported(row: Searches, orders: NDArray[np.intp]) -> Floats:
    def winners_score(places: Floats, scores: Floats) -> Floats:
        return np.take_along_axis(scores, places.argmin(axis=-1, keepdims=True), -1)[..., 0]

    tried = (np.take_along_axis(each[None], orders, -1) for each in (row.places, row.scores))
    found = winners_score(*tried)
    return np.where(np.isfinite(found), found, winners_score(row.places, row.scores))
