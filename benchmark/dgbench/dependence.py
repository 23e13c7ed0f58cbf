"""Measures how much the label reveals about the domain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

#: A numeric label is cut into this many ranges with equally many examples.
RANGES = 5


@dataclass(frozen=True, kw_only=True)
class Dependence:
    #: H(d) and H(d|y), in nats.
    entropy: float
    entropy_given_class: float
    #: How often the best guess of the domain is right, given nothing and given the class.
    accuracy: float
    accuracy_given_class: float
    #: In regression: the share of the label's variance that lies between the domains' means.
    variance_between: float | None = None

    @classmethod
    def of(cls, counts: ArrayLike) -> Self:
        """`counts` is [domains, classes]."""
        table = np.asarray(counts, dtype=np.float64)
        by_domain = table.sum(axis=1, keepdims=True)
        return cls(
            entropy=_entropy_within_columns(by_domain),
            entropy_given_class=_entropy_within_columns(table),
            accuracy=float(by_domain.max() / table.sum()),
            accuracy_given_class=float(table.max(axis=0).sum() / table.sum()),
        )

    @classmethod
    def of_numbers(cls, labels: Sequence[NDArray[Any]]) -> Self:
        """`labels` is by domain. Their ranges stand for classes."""
        pooled = np.concatenate(labels)
        edges = np.quantile(pooled, np.arange(1, RANGES) / RANGES)
        if edges[0] == pooled.max():  # or a label that is mostly at its top would have one range
            edges = np.nextafter(edges, -np.inf)
        counts = [np.bincount(np.searchsorted(edges, y), minlength=RANGES) for y in labels]
        means = np.repeat([y.mean() for y in labels], [len(y) for y in labels])
        share = float(means.var() / pooled.var()) if np.ptp(pooled) else 0.0
        return replace(cls.of(counts), variance_between=share)

    @property
    def ratio(self) -> float | None:
        """H(d|y) / H(d): 1 if the two are independent. None where there is only one domain."""
        return min(self.entropy_given_class / self.entropy, 1.0) if self.entropy else None

    def meaning(self) -> str:
        """Explains what the dependence implies for methods that learn domain-invariant features."""
        if self.ratio is None:
            return "With one domain, domain-invariant methods have nothing to remove."
        y = "class" if self.variance_between is None else "label"
        if self.ratio > 1 - 1e-12:
            return (
                f"{y.title()} and domain are independent, so features can hide the domain entirely "
                f"and still determine the {y}."
            )
        how, loss = ("weakly dependent", "a little") if self.ratio > 0.99 else ("dependent", "some")
        return (
            f"{y.title()} and domain are {how}: the {y} carries {100 * (1 - self.ratio):.3g}% of "
            f"the domain's entropy, so features that hide the domain entirely must lose {loss} of "
            f"the {y} too. Methods that aim at H(d|y) instead of H(d) avoid this."
        )


def _entropy_within_columns(table: NDArray[np.float64]) -> float:
    rows, columns = table.nonzero()
    cells = table[rows, columns]
    return float((cells * np.log(table.sum(axis=0)[columns] / cells)).sum() / table.sum())
