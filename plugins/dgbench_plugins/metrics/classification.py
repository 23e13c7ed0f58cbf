"""Metrics of right and wrong answers."""

import numpy as np

import dgbench as dg


class Accuracy(dg.Metric):
    """The share of examples that are classified correctly."""

    def compute(self, sums: dg.Sums) -> dg.Scores:
        return np.asarray(sums["correct"].sum(axis=-1) / sums["examples"].sum(axis=-1))


class BalancedAccuracy(dg.Metric):
    """The mean recall of the classes that have examples."""

    def compute(self, sums: dg.Sums) -> dg.Scores:
        return _mean_ratio(sums["correct"], sums["examples"])


class F1(dg.Metric):
    """The mean F1 of the classes that have examples or were predicted (macro F1)."""

    needs = ("examples", "correct", "predicted")

    def compute(self, sums: dg.Sums) -> dg.Scores:
        return _mean_ratio(2 * sums["correct"], sums["examples"] + sums["predicted"])


class WorstClass(dg.Metric):
    """The lowest recall among the classes that have examples."""

    def compute(self, sums: dg.Sums) -> dg.Scores:
        recall = sums["correct"] / np.maximum(sums["examples"], 1)
        return np.asarray(recall.min(axis=-1, where=sums["examples"] > 0, initial=1.0))


def _mean_ratio(hits: dg.Scores, chances: dg.Scores) -> dg.Scores:
    return np.asarray((hits / np.maximum(chances, 1)).mean(axis=-1, where=chances > 0))
