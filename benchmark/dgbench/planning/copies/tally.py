"""Counting how often each input occurs in each domain."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dgbench.api.dataset import Dataset, checked_examples, image_digests
from dgbench.api.images import Images
from dgbench.planning.copies import chance

#: An input is common if one domain has it more often than this.
_COMMON = 20
_MOST_DEFAULTS = 3
#: Unrelated people write the same short text. This many values hold about 40 letters.
_SHORT_TEXT = 14
#: Limits the pairs of domains that are compared, where thousands of domains share their inputs.
_MOST_PAIRS = 5_000_000


class Pairs(NamedTuple):
    """Two entries of a tally for each input that two domains share."""

    first: NDArray[Any]
    second: NDArray[Any]


class Tally:
    """Has an entry for each input in each domain that holds it, sorted by input and then domain."""

    def __init__(self, dataset: Dataset, trial: int) -> None:
        self.examples = [checked_examples(dataset, domain, trial) for domain in dataset.domains]
        self._rows = [
            image_digests(e.x, dataset, trial)
            if isinstance(e.x, Images)
            else e.x.reshape(len(e.y), -1)
            for e in self.examples
        ]
        self._text_start = dataset.text_start
        self.paths = [p for e in self.examples if isinstance(e.x, Images) for p in e.x.paths]
        columns = () if self.paths else chance.domain_columns(self._rows)
        #: Whether rows are compared without the columns that would hide a copy in another domain.
        self.ignores_columns = 0 < len(columns) < self._rows[0].shape[1]
        if self.ignores_columns:
            self._rows = [np.delete(rows, columns, axis=1) for rows in self._rows]
        self.labels = np.concatenate([each.y for each in self.examples])
        self.sizes = np.array([len(rows) for rows in self._rows])
        hashes = np.concatenate([chance.hashes(rows) for rows in self._rows])
        distinct, self._input_of_row = np.unique(hashes, return_inverse=True)
        self.has_repeats = len(distinct) < len(hashes)
        domain_of_row = np.repeat(np.arange(len(self.sizes)), self.sizes)
        keys, self.first_row, self.entry_of_row, self.count = np.unique(
            self._input_of_row * len(self.sizes) + domain_of_row, True, True, True
        )
        self.input, self.domain = np.divmod(keys, len(self.sizes))

    @cached_property
    def most_by_chance(self) -> NDArray[np.float64]:
        """By domain: how many of its telling inputs could repeat by chance. No image file does."""
        if self.paths:
            return np.zeros(len(self.sizes))
        return chance.most_by_chance(self._rows, self._input_of_row)

    @cached_property
    def is_telling(self) -> NDArray[np.bool_]:
        """By entry: False for the blank and default rows, which unrelated examples share."""
        if self.paths:
            return np.ones(len(self.count), dtype=bool)
        common = np.unique(self.input[self.count > _COMMON])
        # A few common inputs are defaults, and many are categories. The rest were oversampled.
        is_oversampled = _MOST_DEFAULTS < len(common) < self.input[-1] / 10
        is_default = np.isin(self.input, common) & (not is_oversampled)
        is_blank = chance.is_blank(self._rows)
        if self._text_start is not None:
            is_blank |= np.concatenate([_says_little(e.x, self._text_start) for e in self.examples])
        return np.asarray(~is_default & ~is_blank[self.first_row])

    def by_domain(self, values: NDArray[Any]) -> NDArray[np.int64]:
        """Sums the entries' values."""
        return np.bincount(self.domain, values, len(self.sizes)).astype(np.int64)

    def variety(self, of_row: NDArray[Any]) -> NDArray[np.int64]:
        """By entry: how many different labels, say, its rows have."""
        _, codes = np.unique(of_row, return_inverse=True)
        width = codes.max() + 1
        return np.bincount(np.unique(self.entry_of_row * width + codes) // width)

    def pairs(self) -> Pairs:
        found, first, total = [], np.arange(len(self.input)), 0
        for distance in range(1, len(self.sizes)):
            first = first[first + distance < len(self.input)]
            first = first[self.input[first] == self.input[first + distance]]
            found.append((first, first + distance))
            if not len(first) or (total := total + len(first)) > _MOST_PAIRS:
                break
        return Pairs(*map(np.concatenate, zip(*found, strict=True)))


def _says_little(x: Any, text_start: int) -> NDArray[np.bool_]:
    """Marks the rows that have a short text, and little else."""
    return np.asarray((x[:, text_start] != 0) & (np.count_nonzero(x, axis=1) < _SHORT_TEXT))
