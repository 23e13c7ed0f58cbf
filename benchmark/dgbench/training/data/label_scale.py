"""Regression's labels: standardised for the model, and in their own units everywhere else."""

from typing import TYPE_CHECKING, Any, NamedTuple, Self

from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor


class LabelScale(NamedTuple):
    mean: float
    spread: float

    @classmethod
    def fit(cls, training_labels: NDArray[Any]) -> Self:
        mean, spread = float(training_labels.mean()), float(training_labels.std())
        return cls(mean, spread if spread > 1e-12 * abs(mean) else 1.0)

    def standardised(self, values: "Tensor") -> "Tensor":
        return ((values.double() - self.mean) / self.spread).float()


def in_own_units(outputs: "Tensor", scale: LabelScale | None) -> "Tensor":
    """What is scored and kept of a model's outputs on the CPU. Logits have no scale."""
    return outputs if scale is None else (outputs.double() * scale.spread + scale.mean).float()
