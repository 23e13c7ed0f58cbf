"""What `data describe` finds in a table's columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import dgbench as dg
from dgbench_plugins.datasets.own.suspects import suspects


@dataclass(frozen=True, kw_only=True)
class ReadTable:
    #: [rows, columns], sorted by domain: numbers, with NaN where one is missing, or category codes.
    x: NDArray[np.float32]
    #: By column of `x`: its categories, among which "" is the missing one, or None for numbers.
    levels: Mapping[str, Sequence[str] | None]
    #: Each domain's rows.
    spans: Mapping[str, slice]
    #: Positions in `classes`, or −1 in a coarse domain. In regression, the labels.
    y: NDArray[Any]
    classes: Sequence[str]
    is_regression: bool
    #: Each row's `group`, if the table has that option.
    groups: NDArray[Any] | None
    #: The columns of free text, which are not in `x`.
    texts: Sequence[str] = ()


def column_findings(table: ReadTable) -> Iterator[dg.Finding]:
    sizes = [span.stop - span.start for span in table.spans.values()]
    answers = {} if table.is_regression else {"label": table.y}
    answers["domain"] = np.repeat(np.arange(len(sizes)), sizes)
    is_categorical = [levels is not None for levels in table.levels.values()]
    yield from suspects(table.x, list(table.levels), is_categorical, answers)
