"""Finding the domains in which a column is constant, nearly empty or in other codes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import dgbench as dg
from dgbench_plugins.datasets.own.findings.read_table import ReadTable, Values

#: How often chance may make one of these findings on a table.
_FALSE_ALARMS = 1e-3
_MOST_CODES, _LEAST_ROWS = 10, 20


class Constant(NamedTuple):
    text: str
    #: Where a measurement has one value, that is a placeholder. A ward may well have one sex.
    placeholder: str | None


def constant(column: Values, table: ReadTable) -> Constant | None:
    lowest, highest = (end.reduceat(column.rows, table.starts) for end in (np.fmin, np.fmax))
    is_constant, varies = lowest == highest, lowest < highest
    if not is_constant.any() or not varies.any():
        return None
    values, times = np.unique(lowest[is_constant], return_counts=True)
    # One value for each domain, such as a person's age, is a fact about it and no fault.
    if len(values) > 1 and is_constant.sum() > varies.sum():
        return None
    evidence = np.bincount(
        table.domain[table.independent(~np.isnan(column.rows))], minlength=len(varies)
    )
    elsewhere = table.by_domain(column.rows)[varies]
    present = (~np.isnan(elsewhere)).sum(axis=1)
    is_named = np.zeros_like(is_constant)
    for value in values[np.argsort(-times, kind="stable")[:_MOST_CODES]]:
        # Domains differ, so chance is judged by the one in which the value is commonest.
        share = (((elsewhere == value).sum(axis=1) + 1) / (present + 2)).max()
        # And a rare flag may be several times rarer still.
        chance = share ** (evidence / (2 if share < 0.5 else 5))
        is_unlikely = chance < _FALSE_ALARMS / (len(varies) * len(table.levels))
        is_named |= is_constant & (lowest == value) & is_unlikely
    if not is_named.any():
        return None
    where = (f"{column.spelt(lowest[i])} in {table.domains[i]}" for i in np.flatnonzero(is_named))
    is_measured = column.levels is None and len(_distinct(elsewhere)) > _MOST_CODES
    placeholder = column.spelt(lowest[is_named][0]) if is_measured else None
    return Constant(f"{column.name} ({dg.listing(where, 5)})", placeholder)


def nearly_empty(column: Values, table: ReadTable) -> str | None:
    """A domain that has no value at all is named by `lacking_columns`."""
    filled = table.count_by_domain(~np.isnan(column.rows))
    is_named = (filled > 0) & (filled <= 0.05 * table.sizes)
    if not is_named.any() or not (filled > 0.8 * table.sizes)[table.sizes >= _LEAST_ROWS].any():
        return None
    where = (
        f"{table.domains[i]} has {filled[i]:,} of {table.sizes[i]:,}"
        for i in np.flatnonzero(is_named)
    )
    return f"{column.name} ({dg.listing(where, 5)})"


def other_codes(column: Values, table: ReadTable) -> str | None:
    """One domain writes 1 and 2, say, where all the others write 0 and 1."""
    is_large = table.sizes >= _LEAST_ROWS
    if is_large.sum() < 3 or len(_distinct(column.rows[table.sample[:200]])) > _MOST_CODES:
        return None
    values = table.by_domain(column.rows)
    if not 2 < len(codes := _distinct(values)) <= _MOST_CODES:
        return None
    counts = np.stack([(values == code).sum(axis=1) for code in codes], axis=1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    is_large = counts.sum(axis=1) >= _LEAST_ROWS
    is_own = (counts > 0) & ((counts > 0).sum(axis=0) == 1)
    is_usual = (shares[is_large] > 0.15).sum(axis=0) >= max(2, is_large.sum() - 1)
    is_named = is_large & ((shares * is_own).sum(axis=1) > 0.2) & ((counts > 0).sum(axis=1) > 1)
    is_named &= ((counts == 0) & is_usual).any(axis=1)
    if is_named.sum() != 1:
        return None
    there, elsewhere = (
        dg.listing(map(column.spelt, codes[counts[these].any(axis=0)]), 4)
        for these in (is_named, ~is_named)
    )
    return f"{column.name} ({there} in {table.domains[is_named.argmax()]}; {elsewhere} elsewhere)"


def _distinct(values: NDArray[Any]) -> NDArray[Any]:
    return np.unique(values[~np.isnan(values)])
