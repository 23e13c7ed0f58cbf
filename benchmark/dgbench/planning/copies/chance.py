"""Telling copies from inputs that are equal by chance, as rows of a few categories often are."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: How often a test of counts may raise a false alarm on one dataset.
_FALSE_ALARMS = 1e-3
#: Repeats count as copies when they exceed the estimate for chance by this factor.
_MARGIN = 3
_LEAST_ODDS = 0.05
_VALUES_AT_ONCE = 2**20


def hashes(rows: NDArray[Any], columns: NDArray[Any] | slice = slice(None)) -> NDArray[np.uint64]:
    found = bytearray()
    for piece in _pieces(rows):
        chosen = np.ascontiguousarray(piece[:, columns]) + 0  # makes −0.0 into 0.0
        found += b"".join(hashlib.blake2b(row.data, digest_size=8).digest() for row in chosen)
    return np.frombuffer(found, np.uint64)


def domain_columns(domains: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """The columns that only say which domain a row is from, such as a hospital's code or size."""
    first_rows = np.stack([rows[0] for rows in domains])
    columns = np.flatnonzero((first_rows != first_rows[0]).any(axis=0))
    for rows in domains:
        for piece in _pieces(rows):
            columns = columns[(piece[:, columns] == rows[0, columns]).all(axis=0)]
    return columns


def most_by_chance(domains: Sequence[NDArray[Any]], inputs: NDArray[Any]) -> NDArray[np.float64]:
    """For each domain, a generous bound on how many of its inputs repeat by chance.

    Where rows match by chance, many more match in only half of their columns. Copies cause no such
    near misses. So the bound is the number of near misses, times the odds that the other half
    matches too. `inputs` numbers the rows of all domains, with one number for equal rows.
    """
    first, second = (
        np.concatenate([hashes(rows, half) for rows in domains]) for half in _halves(domains)
    )
    near_misses = _matches(first) - _matches(inputs)
    # The square root and the least odds allow for halves that depend on each other.
    agreement = math.sqrt(_matches(second).mean() / (len(inputs) - 1))
    if agreement == 1:
        return np.full(len(domains), math.inf)
    odds = max(_LEAST_ODDS, agreement / (1 - agreement))
    by_row = np.minimum(near_misses * odds, max(1, odds))
    starts = np.cumsum([0, *map(len, domains[:-1])])
    return np.asarray(_MARGIN * (np.add.reduceat(by_row, starts) + odds))


def is_blank(domains: Sequence[NDArray[Any]]) -> NDArray[np.bool_]:
    """Marks the rows that have one value throughout, or under half the usual number of values."""
    pieces = [piece for rows in domains for piece in _pieces(rows)]
    present = np.concatenate([(~np.isnan(piece)).sum(axis=1) for piece in pieces])
    is_flat = np.concatenate([~(np.fmin.reduce(p, 1) < np.fmax.reduce(p, 1)) for p in pieces])
    return np.asarray(is_flat | (present < np.median(present) / 2))


def outnumber(these: NDArray[Any], those: NDArray[Any], tests: int) -> NDArray[np.bool_]:
    """Whether `these` are too many, if chance gives no more of them than of `those`.

    This is Hoeffding's bound, corrected for the number of tests.
    """
    spread = np.sqrt(2 * math.log(tests / _FALSE_ALARMS) * (these + those))
    return np.asarray(these - those > spread)


def _matches(values: NDArray[Any]) -> NDArray[Any]:
    """For each value, how many others equal it."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(counts[which] - 1)


def _halves(domains: Sequence[NDArray[Any]]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Deals out the columns, from the one with the most different values to that with fewest."""
    step = math.ceil(sum(rows.size for rows in domains) / (4 * _VALUES_AT_ONCE))
    sample = np.sort(np.concatenate([rows[::step] for rows in domains]), axis=0)
    order = np.argsort(-(sample[1:] > sample[:-1]).sum(axis=0), kind="stable")
    return order[::2], order[1::2]


def _pieces(rows: NDArray[Any]) -> list[NDArray[Any]]:
    step = max(1, _VALUES_AT_ONCE // rows.shape[1])
    return [rows[start : start + step] for start in range(0, len(rows), step)]
