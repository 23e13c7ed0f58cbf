"""Metrics of right and wrong answers."""

import numpy as np

import dgbench as dg


class Accuracy(dg.Metric):
    """The share of examples that are classified correctly."""

    def compute(self, sums: dg.Sums) -> dg.Scores:
        return np.asarray(sums["correct"].sum(axis=-1) / sums["examples"].sum(axis=-1))

    def constant_score(self, sums: dg.Sums) -> float | None:
        return _best_single_class(self, sums)


class BalancedAccuracy(dg.Metric):
    """The mean recall of the classes that have examples."""

    def compute(self, sums: dg.Sums) -> dg.Scores:
        return _mean_over_classes(_recall(sums), sums)

    def constant_score(self, sums: dg.Sums) -> float | None:
        return _best_single_class(self, sums)


class F1(dg.Metric):
    """The mean F1 of the classes that have examples (macro F1).

    scikit-learn's default also counts each absent class that a model predicts, as a 0. Models
    would then be averaged over different classes, and one stray prediction could reverse a ranking.
    """

    needs = ("examples", "correct", "predicted")

    def compute(self, sums: dg.Sums) -> dg.Scores:
        f1 = 2 * sums["correct"] / np.maximum(sums["examples"] + sums["predicted"], 1)
        return _mean_over_classes(f1, sums)

    def constant_score(self, sums: dg.Sums) -> float | None:
        return _best_single_class(self, sums)


class WorstClass(dg.Metric):
    """The lowest recall among the classes that have examples."""

    def compute(self, sums: dg.Sums) -> dg.Scores:
        return np.asarray(_recall(sums).min(axis=-1, where=sums["examples"] > 0, initial=1.0))

    def constant_score(self, sums: dg.Sums) -> float | None:
        return _best_single_class(self, sums)


class WorstGroup(dg.Metric):
    """The lowest accuracy among the pairs of a class and a subgroup that have examples.

    Where the data have no subgroups, each domain is a subgroup.
    """

    needs = ("subgroup_examples", "subgroup_correct")
    pools_sources = True

    def compute(self, sums: dg.Sums) -> dg.Scores:
        examples = sums["subgroup_examples"]
        accuracy = sums["subgroup_correct"] / np.maximum(examples, 1)
        return np.asarray(accuracy.min(axis=(1, 2), where=examples > 0, initial=1.0))

    def constant_score(self, sums: dg.Sums) -> float | None:
        examples = sums["subgroup_examples"]
        correct = examples * _is_commonest(sums)[..., None]
        return float(self.compute({**sums, "subgroup_correct": correct})[0])


def _best_single_class(metric: dg.Metric, sums: dg.Sums) -> float | None:
    """Scores the sums of always answering the commonest class, so a subclass gets its own score."""
    examples, answer = sums["examples"], _is_commonest(sums)
    made = {
        "examples": examples,
        "correct": examples * answer,
        "predicted": examples.sum() * answer,
    }
    return float(metric(made)[0]) if made.keys() >= set(metric.needs) else None


def _is_commonest(sums: dg.Sums) -> dg.Scores:
    examples = sums["examples"]
    return np.asarray(np.arange(examples.shape[1]) == examples.argmax(), dtype=np.float64)[None]


def _recall(sums: dg.Sums) -> dg.Scores:
    return sums["correct"] / np.maximum(sums["examples"], 1)


def _mean_over_classes(values: dg.Scores, sums: dg.Sums) -> dg.Scores:
    return np.asarray(values.mean(axis=-1, where=sums["examples"] > 0))
