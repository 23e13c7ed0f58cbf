"""Evaluating an algorithm into per-class sums, without leaving a trace in it."""

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import nn

from dgbench.api.metric import SUMS
from dgbench.training import randomness
from dgbench.training.data import RunData
from dgbench.training.splits import Rows
from dgbench.training.undo import Undo

# Fixed, since the batch affects rounding and anything that adapts to it.
BATCH_SIZE = 256


def evaluate(
    algorithm: nn.Module, data: RunData, splits: Iterable[tuple[Rows, int]]
) -> NDArray[np.float64]:
    """[splits, SUMS, classes], given each split's rows and seed."""
    undo, sums = Undo(algorithm), []
    for rows, seed in splits:
        with randomness.isolated(seed, data.device), torch.no_grad():
            algorithm.eval()
            logits = torch.cat([_logits(algorithm, data, batch) for batch in in_batches(rows)])
        sums.append(class_sums(logits.detach().cpu(), data.labels[rows]))
        undo()
    return np.array(sums)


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
