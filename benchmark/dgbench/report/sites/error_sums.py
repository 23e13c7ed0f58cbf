"""What a regression's stored sums say about its errors, and those sums in another sample."""

import math
from typing import NamedTuple, Self

import numpy as np

from dgbench.api.metric import REGRESSION_SUMS, Sums
from dgbench.significance.difference import Floats

RESAMPLED = frozenset(["examples", "loss", *REGRESSION_SUMS])
_OF_ERRORS = RESAMPLED - {"examples", "label", "squared_label"}
#: A few rows understate the tails, so this many rows of normal errors are added to them.
_NORMAL_ROWS = 10
#: For a normal error: the variance of its square and of its size, over their squared means.
_NORMAL_SQUARES, _NORMAL_SIZES = 2, math.pi / 2 - 1
#: Of a mean square. A variance below this is a rounding error.
_NO_VARIANCE = 1e-10


class Moments(NamedTuple):
    rows: float
    #: The mean of the prediction less the label.
    bias: float
    mean_square: float
    label_mean: float
    label_variance: float
    #: Of the label and the error.
    covariance: float

    @classmethod
    def of(cls, sums: Sums) -> Self:
        rows = sums["examples"].item()
        bias, square, label, label_square, product = (
            sums[name].item() / rows
            for name in ("error", "squared_error", "label", "squared_label", "label_times_error")
        )
        variance = max(label_square - label**2, 0)
        return cls(rows, bias, square, label, variance, product - label * bias)

    @property
    def error_variance(self) -> float:
        return max(self.mean_square - self.bias**2, 0)

    @property
    def slope(self) -> float:
        """Of the label on the prediction. NaN if all predictions are the same."""
        of_predictions = self.label_variance + 2 * self.covariance + self.error_variance
        size = self.label_mean**2 + self.label_variance + self.mean_square
        if of_predictions <= _NO_VARIANCE * size:
            return math.nan
        return (self.label_variance + self.covariance) / of_predictions


def without_errors(sums: Sums) -> Sums:
    return {name: values * (name not in _OF_ERRORS) for name, values in sums.items()}


def resampled(sums: Sums, draws: int, random: np.random.Generator) -> Sums:
    """Draws each sum with the variance that the higher sums give it. It takes two rows.

    The labels' fourth powers are not stored, so their tails are taken to be as heavy as the
    errors', and at least normal.
    """
    own, (for_errors, other, *apart) = Moments.of(sums), random.normal(size=(5, draws, 1))
    rows, square = own.rows, own.mean_square

    def unevenness(of: str, squared: str, normal: float) -> float:
        """The variance of a row's term in the sum `of`, over its squared mean."""
        total = sums[of].item()
        if not total * square:
            return normal
        seen = rows * sums[squared].item() / total**2 - 1
        normal *= 1 - (own.bias**2 / square) ** 2  # a shift that all errors share evens them out
        return max((rows * seen + _NORMAL_ROWS * normal) / (rows + _NORMAL_ROWS), _NO_VARIANCE)

    def factor(uneven: float, normal_draws: Floats) -> Floats:
        """The true mean of a positive term over the measured one: an inverse chi-square.

        Its draws come in the order of `normal_draws`, which is how two factors go together.
        """
        freedom = 2 * (rows - 1) / uneven
        in_order = np.sort(freedom / random.chisquare(freedom, draws))
        return in_order[normal_draws.argsort(axis=0).argsort(axis=0)]

    of_squares = unevenness("squared_error", "quartic_error", _NORMAL_SQUARES)
    squares = factor(of_squares, for_errors)
    sizes = factor(unevenness("absolute_error", "squared_error", _NORMAL_SIZES), for_errors)
    # Where a model explains little, large errors are those of unusual labels.
    product = square * own.label_variance
    link = min(own.covariance**2 / product, 1) if product else 0
    for_labels = link * for_errors + math.sqrt(1 - link**2) * other
    label_variance = own.label_variance * factor(max(of_squares, _NORMAL_SQUARES), for_labels)
    of_product = own.label_variance * own.error_variance + own.covariance**2
    bias, label, covariance = (
        mean + math.sqrt(variance / (rows - 1)) * normal_draws
        for mean, variance, normal_draws in zip(
            (own.bias, own.label_mean, own.covariance),
            (own.error_variance, own.label_variance, of_product),
            apart,
            strict=True,
        )
    )
    return {
        "examples": np.full_like(squares, rows),
        "loss": sums["loss"] * squares,
        "error": rows * bias,
        "absolute_error": sums["absolute_error"] * sizes,
        "squared_error": sums["squared_error"] * squares,
        "quartic_error": sums["quartic_error"] * squares**2,
        "label": rows * label,
        "squared_label": rows * (label_variance + label**2),
        "label_times_error": rows * (covariance + label * bias),
    }
