"""The sums that a model of a given skill would leave, for checking rules and metrics."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from dgbench.api.hierarchy import Hierarchy
from dgbench.api.metric import GROUP_SUMS, SUMS
from dgbench.training.evaluation import class_sums, group_sums

HIERARCHY = Hierarchy(group_of=(0, 0, 1, 1), coarse_domains=())
_CLASSES, _PER_CLASS = 4, 20


def made_up_sums(
    accuracies: Sequence[float], classes: Sequence[int] = range(_CLASSES)
) -> dict[str, NDArray[np.float64]]:
    """One checkpoint for each accuracy, which holds in each of `classes`. The rest are absent."""
    labels, rank = np.repeat(classes, _PER_CLASS), np.tile(range(_PER_CLASS), len(classes))
    by_class, by_group = [], []
    for accuracy in accuracies:
        # Mistakes cross the groups' border or stay within it, in turn.
        guesses = np.where(rank < accuracy * _PER_CLASS, labels, labels ^ (1 + rank % 2))
        logits = 3.0 * F.one_hot(torch.from_numpy(guesses), _CLASSES)
        by_class.append(class_sums(logits, labels))
        by_group.append(group_sums(logits, labels, HIERARCHY, exact=True))
    return {
        name: np.reshape(values, (len(accuracies), len(names), width))[:, position]
        for names, values, width in [(SUMS, by_class, _CLASSES), (GROUP_SUMS, by_group, 2)]
        for position, name in enumerate(names)
    }
