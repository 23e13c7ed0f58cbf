"""Finding the inputs for which some domain has no value at all."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import dgbench as dg

#: A small domain may lack a sparse column by chance. It is named only if that is this unlikely.
_CHANCE = 0.01


def domains_without(is_missing: NDArray[Any], spans: Mapping[str, slice]) -> list[str]:
    """Takes one column. Empty if every domain lacks it."""
    starts = [span.start for span in spans.values()]
    sizes = np.diff([*starts, len(is_missing)])
    missing = np.add.reduceat(is_missing, starts, dtype=np.int64)
    if (lacks := missing == sizes).all():
        return []
    elsewhere = missing[~lacks].sum() / sizes[~lacks].sum()
    is_named = lacks & (elsewhere**sizes < _CHANCE / len(spans))
    return [name for name, named in zip(spans, is_named, strict=True) if named]


def lacking_columns(domains_by_column: Mapping[str, list[str]]) -> Iterator[dg.Finding]:
    found = [f"{name} ({dg.listing(each, 5)})" for name, each in domains_by_column.items() if each]
    if found:
        text = f"Inputs that have no value in some domains: {dg.listing(found, 8)}."
        advice = "If they have another name there, join the two. If not, consider leaving them out."
        yield dg.Finding("lacking-columns", text, True, advice)
