"""Evaluating an algorithm into per-class sums, without leaving a trace in it."""

from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import nn

from dgbench.api.hierarchy import Hierarchy
from dgbench.api.metric import GROUP_SUMS, SUMS
from dgbench.api.selection import Split
from dgbench.training import randomness
from dgbench.training.data import RunData
from dgbench.training.splits import Rows
from dgbench.training.undo import Undo

# Fixed, since the batch affects rounding and anything that adapts to it.
BATCH_SIZE = 256


def evaluate(
    algorithm: nn.Module, data: RunData, seeds: Mapping[Split, int]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """[splits, SUMS, classes], and [splits, GROUP_SUMS, groups] or an empty array.

    It covers the splits that have a seed. A coarse domain's class sums are zeros.
    """
    undo, by_class, by_group = Undo(algorithm), [], []
    for split, seed in seeds.items():
        rows = data.evaluated[split]
        with randomness.isolated(seed, data.device), torch.no_grad():
            algorithm.eval()
            logits = torch.cat([_logits(algorithm, data, batch) for batch in in_batches(rows)])
        logits, labels = logits.detach().cpu(), data.labels[rows]
        exact = split[0] not in data.coarse_domains
        by_class.append(class_sums(logits, labels) if exact else class_sums(logits[:0], labels[:0]))
        if data.hierarchy:
            by_group.append(group_sums(logits, labels, data.hierarchy, exact))
        undo()
    return np.array(by_class), np.array(by_group)


def in_batches(rows: Rows) -> list[Rows]:
    return np.split(rows, range(BATCH_SIZE, len(rows), BATCH_SIZE))


def _logits(algorithm: nn.Module, data: RunData, rows: Rows) -> torch.Tensor:
    logits, expected = algorithm(data.inputs(rows)), (len(rows), data.task.n_classes)
    if not isinstance(logits, torch.Tensor) or logits.shape != expected:
        given = getattr(logits, "shape", type(logits))
        raise ValueError(f"`forward` should return logits of shape {expected}, not {given}")
    return logits


def class_sums(logits: torch.Tensor, labels: Rows) -> NDArray[np.float64]:
    """A row with a NaN among its logits predicts nothing, and so is wrong."""
    losses = F.cross_entropy(logits.double(), torch.from_numpy(labels), reduction="none").numpy()
    answered = ~logits.isnan().any(dim=1).numpy()
    predictions = logits.argmax(dim=1).numpy()
    n_classes = logits.shape[1]
    sums = {
        "examples": np.bincount(labels, minlength=n_classes),
        "correct": np.bincount(labels, answered & (predictions == labels), n_classes),
        "predicted": np.bincount(predictions, answered, n_classes),
        "loss": np.bincount(labels, losses, n_classes),
    }
    return np.array([sums[name] for name in SUMS], dtype=np.float64)


def group_sums(
    logits: torch.Tensor, labels: Rows, hierarchy: Hierarchy, exact: bool
) -> NDArray[np.float64]:
    """`labels` are classes if `exact`, and else groups, which have no loss within the group."""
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
    return np.array([sums[name] for name in GROUP_SUMS], dtype=np.float64)
