"""Metrics of how well scores rank a class's examples above the others', from histograms.

Scores that share a bin count as tied. That is the only approximation.
"""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

import dgbench as dg


class _Ranking(dg.Metric):
    """A one-against-the-rest score, averaged over the classes with positives and negatives."""

    needs = ("positive_scores", "negative_scores")

    def applies_to(self, sums: dg.Sums) -> bool:
        return bool(self._counted(sums["positive_scores"], sums["negative_scores"]).any())

    def compute(self, sums: dg.Sums) -> dg.Scores:
        positive, negative = sums["positive_scores"], sums["negative_scores"]
        counted = self._counted(positive, negative)
        with np.errstate(invalid="ignore"):
            by_class = self.of_each_class(positive, negative)
            return np.asarray(by_class.sum(axis=1, where=counted) / counted.sum(axis=1))

    def constant_score(self, sums: dg.Sums) -> float | None:
        tied = {name: sums[name].sum(axis=-1, keepdims=True) for name in _Ranking.needs}
        return float(self.compute({**sums, **tied})[0])

    @abstractmethod
    def of_each_class(self, positive: dg.Scores, negative: dg.Scores) -> dg.Scores:
        """Returns each class's score, from histograms whose bins are the last axis."""

    def _counted(self, positive: dg.Scores, negative: dg.Scores) -> NDArray[np.bool_]:
        return np.asarray(positive.any(axis=-1) & negative.any(axis=-1))


class AUROC(_Ranking):
    """The area under the ROC curve; with several classes, the mean of each against the rest."""

    def of_each_class(self, positive: dg.Scores, negative: dg.Scores) -> dg.Scores:
        beaten = negative.cumsum(axis=-1) - negative / 2
        return np.asarray((positive * beaten).sum(axis=-1) / _pairs(positive, negative))


class AUROCError(_Ranking):
    """An upper bound on the error that binning causes in `auroc`."""

    higher_is_better = False

    def constant_score(self, sums: dg.Sums) -> None:
        """It measures the histograms, and not the model."""

    def of_each_class(self, positive: dg.Scores, negative: dg.Scores) -> dg.Scores:
        return np.asarray((positive * negative).sum(axis=-1) / 2 / _pairs(positive, negative))


class AUPRC(_Ranking):
    """Average precision: of the second of two classes, or the mean of each against the rest."""

    def note(self, classes: Sequence[str]) -> str | None:
        return f"The positive class is {classes[1]}." if len(classes) == 2 else None

    def of_each_class(self, positive: dg.Scores, negative: dg.Scores) -> dg.Scores:
        positive, negative = positive[..., ::-1], negative[..., ::-1]
        precision = positive.cumsum(axis=-1) / np.maximum((positive + negative).cumsum(axis=-1), 1)
        return np.asarray((positive * precision).sum(axis=-1) / positive.sum(axis=-1))

    def _counted(self, positive: dg.Scores, negative: dg.Scores) -> NDArray[np.bool_]:
        counted = super()._counted(positive, negative)
        # Only a truly binary task skips the first class. If the two classes were picked from more,
        # their negatives include other classes.
        if positive.shape[1] == 2 and positive[:, 0].sum() == negative[:, 1].sum():
            counted[:, 0] = False
        return counted


def _pairs(positive: dg.Scores, negative: dg.Scores) -> dg.Scores:
    return np.asarray(positive.sum(axis=-1) * negative.sum(axis=-1))
