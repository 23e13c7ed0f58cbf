"""Measures how much the class reveals about the domain, from a table of counts."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, kw_only=True)
class Dependence:
    #: H(d) and H(d|y), in nats.
    entropy: float
    entropy_given_class: float
    #: How often the best guess of the domain is right, given nothing and given the class.
    accuracy: float
    accuracy_given_class: float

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

    @property
    def ratio(self) -> float | None:
        """H(d|y) / H(d): 1 if the two are independent. None where there is only one domain."""
        return min(self.entropy_given_class / self.entropy, 1.0) if self.entropy else None

    def meaning(self) -> str:
        """Explains what the dependence implies for methods that learn domain-invariant features."""
        if self.ratio is None:
            return "With one domain, domain-invariant methods have nothing to remove."
        if self.ratio > 1 - 1e-12:
            return (
                "Class and domain are independent, so features can hide the domain entirely and "
                "still determine the class."
            )
        how, loss = ("weakly dependent", "a little") if self.ratio > 0.99 else ("dependent", "some")
        return (
            f"Class and domain are {how}: the class carries {100 * (1 - self.ratio):.3g}% of the "
            f"domain's entropy, so features that hide the domain entirely must lose {loss} of the "
            "class too. Methods that aim at H(d|y) instead of H(d) avoid this."
        )


def _entropy_within_columns(table: NDArray[np.float64]) -> float:
    rows, columns = table.nonzero()
    cells = table[rows, columns]
    return float((cells * np.log(table.sum(axis=0)[columns] / cells)).sum() / table.sum())
