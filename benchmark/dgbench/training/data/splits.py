"""Splitting a domain. The result depends on the trial's draw and the domain's name alone."""

import numpy as np
from numpy.typing import NDArray

from dgbench.api.dataset import out_size
from dgbench.errors import InputError
from dgbench.seeds import derive_seed

Rows = NDArray[np.int64]


def split_domain(
    labels: Rows,
    domain: str,
    trial: int,
    stratify: bool,
    fixed_out: NDArray[np.bool_] | None = None,
) -> tuple[Rows, Rows]:
    """The "in" rows (80%) and the "out" rows (20%, rounded down, at least one), both shuffled."""
    size = len(labels)
    # RandomState, because NumPy promises that its stream will never change.
    random = np.random.RandomState(derive_seed("split", trial, domain))
    order = random.permutation(size)
    n_out = out_size(size)
    if fixed_out is not None:
        is_out = fixed_out[order]
    elif stratify:
        is_out = _stratified(labels[order], n_out)
        again = random.permutation(size)  # or "in" would start with classes that filled "out" first
        order, is_out = order[again], is_out[again]
    else:
        is_out = np.arange(size) < n_out
    return order[~is_out], order[is_out]


def split_fold(
    rows: Rows, labels: Rows, fold: tuple[int, int], stratify: bool
) -> tuple[Rows, Rows]:
    """The rows outside fold k of K, and those in it. The K folds partition `rows`."""
    k, folds = fold
    if len(rows) < folds:
        raise InputError(f"{len(rows)} training examples cannot be cut into {folds} folds")
    dealing_order = np.argsort(labels[rows], kind="stable") if stratify else np.arange(len(rows))
    inside = np.zeros(len(rows), dtype=bool)
    inside[dealing_order[k::folds]] = True
    return rows[~inside], rows[inside]


def _stratified(labels: Rows, n_out: int) -> NDArray[np.bool_]:
    """Marks `n_out` rows as "out", in proportion to the classes, rounding by largest remainder."""
    _, first_seen, counts = np.unique(labels, return_index=True, return_counts=True)
    quotas, remainders = np.divmod(counts * n_out, len(labels))
    # Equal remainders are settled by the shuffle, so that low class numbers are not favoured.
    quotas[np.lexsort((first_seen, -remainders))[: n_out - quotas.sum()]] += 1
    rank_in_class = np.arange(len(labels)) - np.repeat(counts.cumsum() - counts, counts)
    is_out = np.empty(len(labels), dtype=bool)
    is_out[np.argsort(labels, kind="stable")] = rank_in_class < np.repeat(quotas, counts)
    return is_out
