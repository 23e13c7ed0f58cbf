"""A table as it was read, which the findings look at."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_SAMPLE_ROWS, _LEAST_OF_A_DOMAIN = 20_000, 30


class Values(NamedTuple):
    """One column."""

    name: str
    #: Numbers or category codes, with NaN where a value is missing.
    rows: NDArray[np.float32]
    levels: Sequence[str] | None = None

    def spelt(self, value: float) -> str:
        if self.levels is not None:
            return repr(self.levels[int(value)])
        return np.format_float_positional(np.float32(value + 0.0), trim="-")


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
    #: The columns of free text, which are not in `x`, and the rows that lack each.
    texts: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)

    def inputs(self) -> Iterator[Values]:
        """Copies one column at a time."""
        for place, (name, levels) in enumerate(self.levels.items()):
            rows = self.x[:, place].copy()
            if levels is not None and "" in levels:
                rows[rows == levels.index("")] = np.nan
            yield Values(name, rows, levels)

    @cached_property
    def domains(self) -> list[str]:
        return list(self.spans)

    @cached_property
    def sizes(self) -> NDArray[Any]:
        return np.array([span.stop - span.start for span in self.spans.values()])

    @cached_property
    def starts(self) -> NDArray[Any]:
        return np.array([span.start for span in self.spans.values()])

    @cached_property
    def domain(self) -> NDArray[Any]:
        """Each row's position in `domains`."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def sample(self) -> NDArray[Any]:
        """The numbers of some rows, in random order."""
        return np.random.RandomState(0).permutation(len(self.y))[:_SAMPLE_ROWS]

    def by_domain(self, rows: NDArray[Any]) -> NDArray[Any]:
        """[domains, places]: a sample of each domain's values, filled up with NaN."""
        return np.where(self._places >= 0, rows[self._places], np.nan)

    def count_by_domain(self, is_counted: NDArray[np.bool_]) -> NDArray[Any]:
        return np.add.reduceat(is_counted, self.starts, dtype=np.int64)

    def independent(self, is_chosen: NDArray[np.bool_]) -> NDArray[Any]:
        """The chosen rows' numbers, but only one of each group, whose rows are no new evidence."""
        rows = np.flatnonzero(is_chosen)
        if self.groups is None:
            return rows
        one_of = np.full(self.groups.max() + 1, -1)
        one_of[self.groups[rows]] = rows
        return one_of[one_of >= 0]

    @cached_property
    def _places(self) -> NDArray[Any]:
        most = min(self.sizes.max(), max(_LEAST_OF_A_DOMAIN, _SAMPLE_ROWS // len(self.sizes)))
        taken, place = np.minimum(self.sizes, most)[:, None], np.arange(most)
        # One row from each stretch, at random: even steps could fall in with the hours of a day.
        edges = np.arange(most + 1) * self.sizes[:, None] // taken
        within = np.random.RandomState(0).randint(np.diff(edges))
        return np.where(place < taken, self.starts[:, None] + edges[:, :-1] + within, -1)
