"""Metrics of a numeric label, in its own units."""

import numpy as np

import dgbench as dg

_LABEL_SUMS = ("examples", "label", "squared_label")


class RMSE(dg.Metric):
    """The root of the mean squared error."""

    needs = ("squared_error", *_LABEL_SUMS)
    higher_is_better = percent = False

    def compute(self, sums: dg.Sums) -> dg.Scores:
        return np.sqrt(_mean(sums, "squared_error"))

    def constant_score(self, sums: dg.Sums) -> float | None:
        """That of answering the mean. None for a subclass, whose score may be another."""
        return float(np.sqrt(_variance(sums))[0]) if type(self) is RMSE else None


class MAE(dg.Metric):
    """The mean absolute error."""

    needs = ("absolute_error", "examples")
    higher_is_better = percent = False

    def compute(self, sums: dg.Sums) -> dg.Scores:
        return _mean(sums, "absolute_error")


class R2(dg.Metric):
    """1 − the squared error as a share of the variance of the labels that are scored.

    It is below 0 for a model that is worse than their own mean, and undefined if they are equal.
    """

    needs = ("squared_error", *_LABEL_SUMS)
    percent, is_scale_free = False, True

    def applies_to(self, sums: dg.Sums) -> bool:
        return bool((_variance(sums) > 0).all())

    def compute(self, sums: dg.Sums) -> dg.Scores:
        variance = _variance(sums)
        return 1 - _mean(sums, "squared_error") / np.where(variance > 0, variance, np.nan)

    def constant_score(self, sums: dg.Sums) -> float | None:
        return 0.0 if self.applies_to(sums) and type(self) is R2 else None


def _mean(sums: dg.Sums, name: str) -> dg.Scores:
    return np.asarray(sums[name].sum(axis=-1) / sums["examples"].sum(axis=-1))


def _variance(sums: dg.Sums) -> dg.Scores:
    """Of the labels. It is exactly 0 where only rounding would make it otherwise."""
    square = _mean(sums, "squared_label")
    variance = square - _mean(sums, "label") ** 2
    return np.where(variance > 1e-14 * square, variance, 0.0)
