"""Splitting domains whose examples come in units, such as patients, that must stay whole."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from dgbench.api.dataset import out_size
from dgbench.errors import InputError
from dgbench.seeds import derive_seed
from dgbench.training.data.splits import Rows

_TRIES = 200


class UnitSplit:
    """Puts each unit in the same split in every domain, so validation sees no training unit.

    A fifth of the units that domains share are "out". Each domain then adds units of its own until
    "out" is as close as possible to a fifth of its examples. With `labels`, the units are
    stratified by class.
    """

    def __init__(
        self, units: Rows, spans: Mapping[str, slice], trial: int, labels: Rows | None = None
    ) -> None:
        _, first_rows, self._unit = np.unique(units, return_index=True, return_inverse=True)
        self._spans, self._trial = spans, trial
        self._members = {
            domain: np.unique(self._unit[span], return_counts=True)
            for domain, span in spans.items()
        }
        homes = np.bincount(np.concatenate([members for members, _ in self._members.values()]))
        self._is_shared = homes > 1
        self._label = np.zeros(len(homes), np.int64) if labels is None else labels[first_rows]
        for attempt in range(_TRIES):
            # RandomState, because NumPy promises that its stream will never change.
            random = np.random.RandomState(derive_seed("units", trial, attempt))
            self._priority = random.random_sample(len(homes))
            self._is_out = self._draw()
            if not (whole := [d for d, (m, _) in self._members.items() if self._one_sided(m)]):
                return
        raise InputError(f"{whole[0]} has too few groups to leave some in each split")

    def split(self, domain: str) -> tuple[Rows, Rows]:
        """The "in" rows and the "out" rows, both shuffled."""
        span = self._spans[domain]
        random = np.random.RandomState(derive_seed("split", self._trial, domain))
        rows = span.start + random.permutation(span.stop - span.start)
        is_out = self._is_out[self._unit[rows]]
        return rows[~is_out], rows[is_out]

    def split_fold(self, domain: str, fold: tuple[int, int]) -> tuple[Rows, Rows]:
        """The "in" rows outside fold k of K, and those in it."""
        (k, folds), (members, _), (rows, _) = fold, self._members[domain], self.split(domain)
        fold_of = np.full(len(self._is_out), -1)
        for dealt in (np.flatnonzero(self._is_shared), members[~self._is_shared[members]]):
            dealt = dealt[~self._is_out[dealt]]
            dealt = dealt[np.lexsort((self._priority[dealt], self._label[dealt]))]
            fold_of[dealt] = np.arange(len(dealt)) % folds
        inside = fold_of[self._unit[rows]] == k
        if inside.all() or not inside.any():
            raise InputError(f"{domain} has too few groups to be cut into {folds} folds")
        return rows[~inside], rows[inside]

    def _draw(self) -> NDArray[np.bool_]:
        is_out = np.zeros(len(self._priority), dtype=bool)
        shared = self._stratified_order(np.flatnonzero(self._is_shared))
        is_out[shared[: out_size(len(shared))]] = True
        for members, sizes in self._members.values():
            taken, own = sizes[is_out[members]].sum(), ~self._is_shared[members]
            order = self._stratified_order(members[own])
            totals = taken + np.cumsum([0, *sizes[np.searchsorted(members, order)]])
            misses = abs(totals - out_size(int(sizes.sum()))).astype(float)
            misses[(totals == 0) | (totals == sizes.sum())] = np.inf
            is_out[order[: misses.argmin()]] = True
        return is_out

    def _stratified_order(self, units: Rows) -> Rows:
        """Shuffles the units so that every prefix has about the overall label proportions."""
        units = units[np.lexsort((self._priority[units], self._label[units]))]
        _, starts, counts = np.unique(self._label[units], return_index=True, return_counts=True)
        rank = np.arange(len(units)) - np.repeat(starts, counts)
        return units[np.argsort((rank + self._priority[units]) / np.repeat(counts, counts))]

    def _one_sided(self, units: Rows) -> bool:
        return bool(self._is_out[units].all() or not self._is_out[units].any())
