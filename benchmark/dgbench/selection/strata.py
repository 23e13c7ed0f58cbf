"""Arranges a row's scores into the groups of targets whose noise is independent."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from dgbench.planning.plan import DatasetPlan, Target
from dgbench.significance.difference import Floats


def stratum_of(dataset: DatasetPlan, target: Target) -> str:
    """All the targets that are not independent have the same one."""
    return "" if dataset.has_trial_noise else target.draw


def in_strata(datasets: Sequence[DatasetPlan], scores: Sequence[Floats]) -> Floats:
    """Takes targets × trials for each dataset, and returns trials × strata.

    The mean over the strata is the table's average. With shared draws there is one stratum.
    """
    parts: dict[str, list[Floats]] = defaultdict(list)
    for dataset, by_target in zip(datasets, scores, strict=True):
        for target, by_trial in zip(dataset.targets[0], by_target, strict=True):
            parts[stratum_of(dataset, target)].append(by_trial / len(by_target) / len(datasets))
    return np.stack([len(parts) * np.sum(each, axis=0) for each in parts.values()], axis=1)
