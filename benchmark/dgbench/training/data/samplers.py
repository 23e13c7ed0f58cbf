"""Which training examples make up each batch.

A batch is a function of a seed and its number. A sampler's whole state is therefore a count, and
a resumed run draws exactly what an uninterrupted one would.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from dgbench.api.dataset import SamplerName
from dgbench.training.data.splits import Rows


class Sampler(ABC):
    """Draws positions in the training set, which is the source domains concatenated."""

    def __init__(self, labels: Sequence[Rows], n_classes: int, batch_size: int) -> None:
        self.batch_size = batch_size
        self.counts = np.array([np.bincount(y, minlength=n_classes) for y in labels])
        self.sizes = self.counts.sum(axis=1)
        self.starts = self.sizes.cumsum() - self.sizes
        # The smallest type, which NumPy sorts in linear time.
        numbers = np.arange(len(labels), dtype=np.min_scalar_type(len(labels)))
        self._domains = np.repeat(numbers, self.sizes)

    @abstractmethod
    def draw(self, seed: int, number: int) -> Rows:
        """Returns the positions in batch `number` of the stream `seed`, grouped by domain."""

    def draw_several(self, seed: int, numbers: range) -> Rows:
        """Returns the positions in several batches, with one row for each batch."""
        return np.stack([self.draw(seed, number) for number in numbers])

    @abstractmethod
    def joint(self) -> NDArray[np.float64]:
        """p(domain, class) of a drawn row."""

    def domain_of(self, positions: Rows) -> Rows:
        return self._domains[positions].astype(np.int64)


class PerDomain(Sampler):
    """`batch_size` examples from each domain, with replacement, as in DomainBed."""

    def draw(self, seed: int, number: int) -> Rows:
        shape = (len(self.sizes), self.batch_size)
        offsets = np.random.default_rng([seed, number]).integers(self.sizes[:, None], size=shape)
        return np.ravel(self.starts[:, None] + offsets)

    def joint(self) -> NDArray[np.float64]:
        return np.asarray(self.counts / self.sizes[:, None] / len(self.sizes))


class ClassBalanced(Sampler):
    """As per-domain, but within a domain every class that it has is equally likely."""

    def __init__(self, labels: Sequence[Rows], n_classes: int, batch_size: int) -> None:
        super().__init__(labels, n_classes, batch_size)
        self._by_class = np.concatenate(
            [
                start + np.argsort(y, kind="stable")
                for start, y in zip(self.starts, labels, strict=True)
            ]
        )
        self._cell_sizes = self.counts[self.counts > 0]
        self._cell_starts = self._cell_sizes.cumsum() - self._cell_sizes
        self._cells = (self.counts > 0).sum(axis=1, keepdims=True)
        self._first_cell = self._cells.cumsum(axis=0) - self._cells

    def draw(self, seed: int, number: int) -> Rows:
        random = np.random.default_rng([seed, number])
        shape = (len(self.sizes), self.batch_size)
        cells = self._first_cell + random.integers(self._cells, size=shape)
        within = random.integers(self._cell_sizes[cells])
        return np.ravel(self._by_class[self._cell_starts[cells] + within])

    def joint(self) -> NDArray[np.float64]:
        return np.asarray((self.counts > 0) / self._cells / len(self.sizes))


class Pooled(Sampler):
    """`batch_size` examples in total, going through one shuffled epoch after another."""

    def __init__(self, labels: Sequence[Rows], n_classes: int, batch_size: int) -> None:
        super().__init__(labels, n_classes, batch_size)
        self._total = total = int(self.sizes.sum())
        self._epoch = functools.lru_cache(maxsize=8)(
            lambda seed, epoch: np.random.default_rng([seed, epoch]).permutation(total)
        )

    def draw(self, seed: int, number: int) -> Rows:
        return np.asarray(self.draw_several(seed, range(number, number + 1))[0])

    def draw_several(self, seed: int, numbers: range) -> Rows:
        size, total = self.batch_size, self._total
        start, stop = numbers.start * size, numbers.stop * size
        positions = np.concatenate(
            [
                self._epoch(seed, epoch)[max(start - epoch * total, 0) : stop - epoch * total]
                for epoch in range(start // total, (stop - 1) // total + 1)
            ]
        ).reshape(-1, size)
        order = np.argsort(self._domains[positions], axis=1, kind="stable")
        return np.take_along_axis(positions, order, axis=1)

    def joint(self) -> NDArray[np.float64]:
        return np.asarray(self.counts / self._total)


class Full(Sampler):
    """Every training example in every batch, whatever `batch_size` is."""

    def draw(self, seed: int, number: int) -> Rows:
        return np.arange(self.sizes.sum())

    def joint(self) -> NDArray[np.float64]:
        return np.asarray(self.counts / self.sizes.sum())


SAMPLERS: Mapping[SamplerName, type[Sampler]] = {
    "per-domain": PerDomain,
    "pooled": Pooled,
    "class-balanced": ClassBalanced,
    "full": Full,
}
