"""Inputs with thousands of columns that are mostly zero, as the words of a text are."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse  # type: ignore[import-untyped]

#: With a smaller share of values that are not zero, a sparse matrix is the faster one.
_SPARSE_BELOW = 0.05
_ROWS_SAMPLED, _VALUES_AT_ONCE = 1000, 2**22


def sparse_if_mostly_zero(x: NDArray[np.float32]) -> Any:
    sample = _spread_rows(x, _ROWS_SAMPLED)
    return sparse.csr_array(x) if np.count_nonzero(sample) < _SPARSE_BELOW * sample.size else x


def worth_splitting(
    x: NDArray[np.float32], y: NDArray[Any], least_rows: int, most_rare: int
) -> NDArray[np.intp]:
    """The columns that a tree should look at, in order.

    A column that cannot put `least_rows` on each side of a split is left out, which changes no
    tree. Of those that are nearly always zero, at most `most_rare` stay: the ones most correlated
    with a class, or with the label.
    """
    sample = _spread_rows(x, max(_ROWS_SAMPLED, 4 * least_rows))
    kept = _can_split(sample, least_rows)
    if len(sample) < len(x):
        for columns in _in_blocks(np.flatnonzero(~kept), len(x)):
            kept[columns] = _can_split(x[:, columns], least_rows)
    rare = np.flatnonzero(kept & (np.count_nonzero(sample, axis=0) < _SPARSE_BELOW * len(sample)))
    if len(rare) > most_rare:
        strength = np.concatenate([_relevance(x[:, each], y) for each in _in_blocks(rare, len(x))])
        kept[rare[np.argsort(-strength, kind="stable")[most_rare:]]] = False
    return np.flatnonzero(kept)


def _spread_rows(x: NDArray[np.float32], at_least: int) -> NDArray[np.float32]:
    return x[:: max(1, len(x) // at_least)]


def _in_blocks(columns: NDArray[np.intp], n_rows: int) -> list[NDArray[np.intp]]:
    width = max(16, _VALUES_AT_ONCE // n_rows)
    return [columns[start : start + width] for start in range(0, len(columns), width)]


def _can_split(x: NDArray[np.float32], least_rows: int) -> NDArray[np.bool_]:
    if len(x) < 2 * least_rows:
        return np.zeros(x.shape[1], bool)
    ordered = np.sort(x, axis=0)
    return np.asarray(ordered[least_rows - 1] < ordered[-least_rows])


def _relevance(x: NDArray[np.float32], y: NDArray[Any]) -> NDArray[np.float64]:
    """Each column's squared correlation with the label, or its variance's share between classes."""
    centred = x - x.mean(axis=0, dtype=np.float64)
    if y.dtype.kind == "f":
        explained = ((y - y.mean()) @ centred) ** 2
    else:
        members = sparse.csr_array((np.ones(len(y)), (y, np.arange(len(y)))))
        explained = (1 / np.bincount(y)) @ (members @ centred) ** 2
    return np.asarray(explained / (centred**2).sum(axis=0))
