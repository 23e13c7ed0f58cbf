"""How much the difference between two rows would vary from trial to trial in the planned sweep.

Only the spread of a difference is used, and never its mean.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import TypeAlias

import numpy as np

from dgbench.design.pilot import Column, Pilot
from dgbench.planning.plan import DatasetPlan, Plan
from dgbench.selection.strata import stratum_of
from dgbench.significance import power
from dgbench.significance.difference import Floats, gaps, unbiased

#: The columns of each group whose noise is independent, with their weights in the table's average.
Strata: TypeAlias = Sequence[Mapping[Column, float]]

#: A variance below this fraction of the squared differences is a rounding error.
_ROUNDING = 1e-20


@dataclass(frozen=True)
class Noise:
    #: Of each stratum's part in one trial's difference.
    variances: Floats
    #: The degrees of freedom of the pilot's estimate of their sum.
    freedom: float


def strata_of(plan: Plan, as_if_per_target: bool = False) -> Strata:
    """Each stratum's targets, with their weights in the mean."""
    found: dict[object, dict[Column, float]] = defaultdict(dict)
    for dataset in plan.datasets:
        for target in dataset.targets[0]:
            column, weight = (dataset.label, target.label), 1 / len(dataset.targets[0])
            is_own = as_if_per_target and not _is_seen_to_be_redrawn(dataset)
            stratum = column if is_own else stratum_of(dataset, target)
            found[stratum][column] = weight / len(plan.datasets)
    return list(found.values())


def pairs_for(pilot: Pilot, rows: Sequence[str], baseline: str) -> list[tuple[str, ...]]:
    """The pilot's pairs that stand in for these rows. A pilot of one row gives that row alone."""
    anchor = next(row for row in [*rows[::-1], baseline, *pilot.rows] if row in pilot.rows)
    return [(row, anchor) for row in pilot.rows if row != anchor] or [(anchor,)]


def typical_noise(
    pilot: Pilot, scores: Mapping[str, Floats], pairs: Sequence[tuple[str, ...]], strata: Strata
) -> Noise | None:
    """The median of these pairs' noise, in replayed `scores`. None if no difference varies."""
    found = []
    for first, *second in pairs:
        # Two independent rows as noisy as this one would differ by √2 times its noise.
        apart = gaps(scores[first], scores[second[0]]) if second else math.sqrt(2) * scores[first]
        variances = _variances(apart, pilot.columns, strata)
        if variances.sum() > _ROUNDING * (apart**2).max():
            found.append(variances)
    if not found:
        return None
    # Columns that the pilot lacks add noise, and no knowledge of it.
    is_known = [not stratum.keys().isdisjoint(pilot.columns) for stratum in strata]
    freedoms = [float(power.freedom(each[is_known], pilot.trials)) for each in found]
    deviation = median(map(unbiased, np.sqrt(np.sum(found, axis=1)), freedoms))
    shares = np.mean([each / each.sum() for each in found], axis=0)
    return Noise(shares * deviation**2, median(freedoms))


def _variances(differences: Floats, columns: Sequence[Column], strata: Strata) -> Floats:
    """`differences` is replays × columns × trials.

    A column that the pilot lacks gets the mean variance of its dataset's others, or else of all,
    and their mean correlation.
    """
    centred = differences - differences.mean(axis=2, keepdims=True)
    replays, _, trials = centred.shape
    known = np.tensordot(centred, centred, ((0, 2), (0, 2))) / (replays * (trials - 1))
    own, place = known.diagonal(), {column: i for i, column in enumerate(columns)}
    most = np.sqrt(own).sum() ** 2 - own.sum()
    correlation = max(0, (known.sum() - own.sum()) / most) if most > 0 < len(own) - 1 else 0

    def variance(column: Column) -> float:
        alike = [c for c in columns if c == column] or [c for c in columns if c[0] == column[0]]
        return float(own[[place[c] for c in alike or columns]].mean())

    found = []
    for stratum in strata:
        variances = np.array([variance(column) for column in stratum])
        covariance = correlation * np.sqrt(np.outer(variances, variances))
        np.fill_diagonal(covariance, variances)
        here = [i for i, column in enumerate(stratum) if column in place]
        there = [place[column] for column in stratum if column in place]
        covariance[np.ix_(here, here)] = known[np.ix_(there, there)]
        weights = np.array([*stratum.values()])
        found.append(max(0, weights @ covariance @ weights))
    return np.array(found)


def _is_seen_to_be_redrawn(dataset: DatasetPlan) -> bool:
    """Without the data, this misses a dataset whose fingerprint is the same in every trial."""
    targets = {tuple(target.domains for target in trial) for trial in dataset.targets}
    return len(targets) > 1 or len({each.fingerprint for each in dataset.components}) > 1
