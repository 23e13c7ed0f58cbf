"""Evaluating an algorithm into per-class sums, without leaving a trace in it."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import nn

from dgbench.api.metric import SUMS
from dgbench.training import randomness
from dgbench.training.data import TrialData
from dgbench.training.splits import Rows

# Fixed, since the batch affects rounding and anything that adapts to it.
BATCH_SIZE = 256


def evaluate(algorithm: nn.Module, data: TrialData, rows: Rows, seed: int) -> NDArray[np.float64]:
    """[SUMS, classes] over these rows."""
    batches = np.split(rows, range(BATCH_SIZE, len(rows), BATCH_SIZE))
    with randomness.isolated(seed, data.device), _restoring(algorithm), torch.no_grad():
        algorithm.eval()
        logits = torch.cat([algorithm(data.inputs(batch)) for batch in batches])
    expected = (len(rows), len(data.classes))
    if logits.shape != expected:
        raise ValueError(
            f"forward should give logits of shape {expected}, not {tuple(logits.shape)}"
        )
    return class_sums(logits.detach().cpu(), data.labels[rows])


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


@contextmanager
def _restoring(algorithm: nn.Module) -> Iterator[None]:
    """Undoes changes to modes, attributes, buffers and weights.

    A model that updates itself as it predicts would otherwise carry the target into training,
    and from there into the validation scores that choose a model.
    """
    tables = [table for module in algorithm.modules() for table in (vars(module), module._buffers)]
    saved_tables = [dict(table) for table in tables]
    tensors = [*algorithm.parameters(), *algorithm.buffers()]
    saved_tensors = [tensor.detach().clone() for tensor in tensors]
    try:
        yield
    finally:
        for table, saved_table in zip(tables, saved_tables, strict=True):
            table.clear()
            table.update(saved_table)
        for tensor, saved in zip(tensors, saved_tensors, strict=True):
            tensor.data.copy_(saved)
