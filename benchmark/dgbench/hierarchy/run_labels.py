"""What one run sees of the labels, and the sums by group that it stores."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dgbench.api.hierarchy import Hierarchy
from dgbench.api.metric import GROUP_SUMS, SUMS

Labels = NDArray[np.int64]


def visible_labels(
    labels: Labels, spans: Mapping[str, slice], hierarchy: Hierarchy | None
) -> Labels:
    """Replaces each class in a coarse domain by its group, so the run cannot depend on it."""
    if not hierarchy:
        return labels
    labels, group_of = labels.copy(), np.array(hierarchy.group_of)
    for span in map(spans.__getitem__, hierarchy.coarse_domains):
        labels[span] = group_of[labels[span]]
    return labels


def group_sums(
    logits: torch.Tensor,
    labels: Labels,
    hierarchy: Hierarchy,
    exact: bool,
    class_sums: Callable[[torch.Tensor, Labels], NDArray[Any]],
) -> dict[str, NDArray[np.float64]]:
    """`labels` are classes if `exact`. Otherwise they are groups, and `within_group_loss` is 0."""
    groups = np.array(hierarchy.group_of)[labels] if exact else labels
    group_logits = hierarchy.group_logits(logits.double())
    of_groups = dict(zip(SUMS, class_sums(group_logits, groups), strict=True))
    within = np.zeros(len(labels))
    if exact:  # −log p(y | x, z)
        every = np.arange(len(labels))
        within = group_logits.numpy()[every, groups] - logits.double().numpy()[every, labels]
    sums = {
        **{f"group_{name}": values for name, values in of_groups.items()},
        "within_group_loss": np.bincount(groups, within, hierarchy.n_groups),
    }
    return {name: sums[name].astype(np.float64) for name in GROUP_SUMS}
