"""Synthetic sums for a model of a given accuracy, for checking rules and metrics."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from dgbench.api.hierarchy import Hierarchy
from dgbench.api.metric import SUMS
from dgbench.hierarchy.run_labels import group_sums
from dgbench.training.evaluation.sums import class_sums, histogram_sums, subgroup_sums

HIERARCHY = Hierarchy(group_of=(0, 0, 1, 1), coarse_domains=())
_CLASSES, _PER_CLASS = 4, 20


def made_up_sums(
    accuracies: Sequence[float], classes: Sequence[int] = range(_CLASSES)
) -> dict[str, NDArray[np.float64]]:
    """Returns sums with one checkpoint for each accuracy.

    Each class in `classes` has that accuracy. The other classes have no examples.
    """
    labels, rank = np.repeat(classes, _PER_CLASS), np.tile(range(_PER_CLASS), len(classes))
    by_step = []
    for accuracy in accuracies or [0.0]:
        # Wrong predictions alternate between the true class's group and the other group.
        guesses = np.where(rank < accuracy * _PER_CLASS, labels, labels ^ (1 + rank % 2))
        logits = 3.0 * F.one_hot(torch.from_numpy(guesses), _CLASSES)
        by_step.append(
            dict(zip(SUMS, class_sums(logits, labels), strict=True))
            | group_sums(logits, labels, HIERARCHY, True, class_sums)
            | histogram_sums(logits, labels)
            | subgroup_sums(logits, labels, rank % 2, 2)
        )
    return {
        name: np.array([sums[name] for sums in by_step], dtype=np.float64)[: len(accuracies)]
        for name in by_step[0]
    }
