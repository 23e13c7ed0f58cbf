"""From a split's logits to the sums that are stored, which metrics are functions of."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from dgbench.api.metric import CONFIDENCE_BINS, SCORE_BINS, SUMS
from dgbench.training.data.label_scale import LabelScale
from dgbench.training.data.splits import Rows

# Score bins are even in asinh(log-odds / _FINEST): narrow near 0, and 1.1% wide far from it.
# Stored histograms depend on both numbers. A shifted target can have log-odds in the hundreds.
_FINEST, _LARGEST_LOG_ODDS = 0.25, 10_000.0


def class_sums(logits: torch.Tensor, labels: Rows) -> NDArray[np.float64]:
    """A row without a prediction is counted in `examples`, but not in `predicted` or `correct`."""
    losses = F.cross_entropy(logits.double(), torch.from_numpy(labels), reduction="none").numpy()
    predictions = logits.argmax(dim=1).numpy()
    n_classes = logits.shape[1]
    sums = {
        "examples": np.bincount(labels, minlength=n_classes),
        "correct": np.bincount(labels, _is_correct(logits, labels), n_classes),
        "predicted": np.bincount(predictions, _has_prediction(logits), n_classes),
        "loss": np.bincount(labels, losses, n_classes),
    }
    return np.array([sums[name] for name in SUMS], dtype=np.float64)


def plain_sums(
    outputs: torch.Tensor, labels: NDArray[Any], scale: LabelScale | None
) -> dict[str, NDArray[Any]]:
    """The sums that every run of this task stores. Only a regression has a `scale`."""
    if scale is None:
        return dict(zip(SUMS, class_sums(outputs, labels), strict=True))
    predictions = outputs[:, 0].double().numpy()
    with np.errstate(invalid="ignore"):  # infinite predictions, which `predicted` shows
        errors = predictions - labels
        by_row = {
            "examples": np.ones(len(labels)),
            "predicted": np.isfinite(predictions),
            "loss": (errors / scale.spread) ** 2,
            "error": errors,
            "absolute_error": abs(errors),
            "squared_error": errors**2,
            "quartic_error": (errors**2) ** 2,
            "label": labels,
            "squared_label": labels**2,
            "label_times_error": labels * errors,
        }
        return {name: each.sum(dtype=np.float64, keepdims=True) for name, each in by_row.items()}


def histogram_sums(logits: torch.Tensor, labels: Rows) -> dict[str, NDArray[Any]]:
    log_p = logits.double().log_softmax(dim=1)
    against_chance = np.log(max(1, logits.shape[1] - 1))  # so an undecided model has fine bins
    # log(1 − p), which for the top class has to come from the others: its p may round to 1.
    top = log_p.argmax(dim=1, keepdim=True)
    others = log_p.scatter(1, top, -torch.inf).logsumexp(dim=1, keepdim=True)
    log_rest = (-log_p.exp()).log1p().scatter(1, top, others)
    log_odds = (log_p - log_rest + against_chance).nan_to_num(0.0).numpy()
    position = np.arcsinh(log_odds.clip(-_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS) / _FINEST)
    position = (position / np.arcsinh(_LARGEST_LOG_ODDS / _FINEST) + 1) / 2
    bins, n_classes = _bins(position, SCORE_BINS), logits.shape[1]
    shape = (n_classes, SCORE_BINS)
    positive = _counted(labels, bins[np.arange(len(labels)), labels], shape)
    every = _counted(np.arange(n_classes), bins, shape)
    confidence = log_p.amax(dim=1).exp().nan_to_num(1.0).numpy()
    cells = labels, _bins(confidence, CONFIDENCE_BINS), (n_classes, CONFIDENCE_BINS)
    return {
        "positive_scores": positive.astype(np.int32),
        "negative_scores": (every - positive).astype(np.int32),
        "confidence_examples": _counted(*cells),
        "confidence_correct": _counted(*cells, _is_correct(logits, labels)),
        "confidence_total": _counted(*cells, confidence).round(6),
    }


def subgroup_sums(
    logits: torch.Tensor, labels: Rows, subgroups: Rows, n_subgroups: int
) -> dict[str, NDArray[Any]]:
    cells = labels, subgroups, (logits.shape[1], n_subgroups)
    return {
        "subgroup_examples": _counted(*cells),
        "subgroup_correct": _counted(*cells, _is_correct(logits, labels)),
    }


def _is_correct(logits: torch.Tensor, labels: Rows) -> NDArray[np.bool_]:
    return np.asarray(_has_prediction(logits) & (logits.argmax(dim=1).numpy() == labels))


def _has_prediction(logits: torch.Tensor) -> NDArray[np.bool_]:
    """False for a row with NaN, +∞ or only −∞. A method may rule some classes out with −∞."""
    return logits.amax(dim=1).isfinite().numpy()


def _bins(fractions: NDArray[np.float64], bins: int) -> Rows:
    return np.minimum(fractions * bins, bins - 1).astype(np.int64)


def _counted(
    rows: Rows, columns: Rows, shape: tuple[int, int], weights: NDArray[Any] | None = None
) -> NDArray[np.float64]:
    cells = (rows * shape[1] + columns).ravel()
    return np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape).astype(np.float64)
