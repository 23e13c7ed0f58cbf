"""Decision trees as plain arrays, and predicting with them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dgbench_plugins.estimators.saved import Arrays, indices, numbers, require

#: How many pairs of a row and a tree descend together. More would not fit in the cache.
_PAIRS_AT_ONCE = 2**15


class Nodes(NamedTuple):
    """One tree as a library lists it: the root first, and every node before its children."""

    is_leaf: NDArray[np.bool_]
    column: NDArray[Any]
    threshold: NDArray[Any]
    left: NDArray[Any]
    right: NDArray[Any]
    #: [nodes, outputs]
    value: NDArray[Any]


@dataclass(frozen=True)
class Trees:
    """The splits of all trees are numbered from 0 up, and their leaves from -1 down."""

    #: [trees]: where each starts.
    roots: NDArray[Any]
    #: [splits]
    columns: NDArray[Any]
    thresholds: NDArray[Any]
    #: [splits, 2]: where a row goes if its value is at most the threshold, and where if above.
    children: NDArray[Any]
    #: [leaves, outputs]
    values: NDArray[Any]

    @classmethod
    def of(cls, trees: Iterable[Nodes]) -> Self:
        parts, n_splits, n_leaves = [], 0, 0
        for tree in trees:
            leaf, split = tree.is_leaf, ~tree.is_leaf
            number = np.where(leaf, -n_leaves - leaf.cumsum(), n_splits + split.cumsum() - 1)
            number = number.astype(np.int32)
            children = number[np.stack([tree.left[split], tree.right[split]], axis=1)]
            columns = tree.column[split].astype(np.int32)
            parts.append((number[:1], columns, tree.threshold[split], children, tree.value[leaf]))
            n_splits, n_leaves = n_splits + split.sum(), n_leaves + leaf.sum()
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def checked(cls, arrays: Arrays, n_inputs: int, n_outputs: int) -> Self:
        """Raises InputError unless every row is sure to reach a leaf of every tree."""
        values = numbers(arrays, "values", (None, n_outputs))
        thresholds = numbers(arrays, "thresholds", (None,))
        n_splits = len(thresholds)
        columns = indices(arrays, "columns", (n_splits,), 0, n_inputs)
        roots = indices(arrays, "roots", (None,), -len(values), n_splits)
        children = indices(arrays, "children", (n_splits, 2), -len(values), n_splits)
        require(len(roots), "roots", "is empty")
        leads_on = (children < 0) | (children > np.arange(n_splits)[:, None])
        require(leads_on.all(), "children", "leads back to an earlier split, as in a cycle")
        return cls(roots, columns, thresholds, children, values)

    def sums(self, x: NDArray[np.float32], groups: int = 1) -> NDArray[np.float64]:
        """[rows, groups × outputs]: the trees' values, added up. Trees join the groups in turn."""
        outputs = self.values.shape[1]
        totals = np.zeros((len(x), groups, outputs))
        # With few trees at a time, their nodes stay in the cache.
        rows_at_once = max(1, min(len(x), _PAIRS_AT_ONCE // groups, 2**20 // x.shape[1]))
        trees_at_once = groups * max(1, _PAIRS_AT_ONCE // (rows_at_once * groups))
        for start in range(0, len(x), rows_at_once):
            rows = slice(start, start + rows_at_once)
            some = np.ascontiguousarray(x[rows])
            for first in range(0, len(self.roots), trees_at_once):
                leaves = self._leaves(some, self.roots[first : first + trees_at_once])
                found = self.values.take(leaves, axis=0).reshape(-1, groups, len(some), outputs)
                totals[rows] += found.sum(axis=0).swapaxes(0, 1)
        return totals.reshape(len(x), groups * outputs)

    def _leaves(self, x: NDArray[np.float32], roots: NDArray[Any]) -> NDArray[np.intp]:
        """Each row's leaf in each tree, tree by tree. All descend one level at a time."""
        inputs, children = x.ravel(), self.children.ravel()
        reached = np.repeat(roots.astype(np.intp), len(x))
        pairs = np.flatnonzero(reached >= 0)
        nodes, starts = reached[pairs], pairs % len(x) * x.shape[1]
        while len(pairs):
            above = inputs.take(starts + self.columns.take(nodes)) > self.thresholds.take(nodes)
            nodes = children.take(2 * nodes + above).astype(np.intp)
            if len(going_on := np.flatnonzero(nodes >= 0)) < len(nodes):
                reached[pairs] = nodes
                pairs, nodes, starts = (each.take(going_on) for each in (pairs, nodes, starts))
        return ~reached
