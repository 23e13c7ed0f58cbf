"""A classifier's stored sums as they would be with other class shares, or in another sample.

Both rest on one view of the sums: how many rows each class has, and how each class's rows are
spread over right and wrong answers, or over the bins of a histogram.
"""

from collections.abc import Callable, Collection
from typing import TypeAlias

import numpy as np

from dgbench.api.metric import CONFIDENCE_SUMS, SCORE_SUMS, SUBGROUP_SUMS, Sums
from dgbench.significance.difference import Floats

#: Of `loss`, only the total is stored, which says nothing about how it varies.
RESAMPLED = frozenset(
    ["examples", "correct", "predicted", *SCORE_SUMS, *CONFIDENCE_SUMS, *SUBGROUP_SUMS]
)
REWEIGHTED = RESAMPLED | {"loss"}
#: With more than two classes, a confusion lowers the scores of two of them. Their histograms are
#: drawn apart, so each row counts half.
_SHARED_ROW = 0.5
_PARTS_OF_A_ROW = 2**16

#: Gives weights for the cells of an array of counts, [1, ...], as [draws, ...].
_Weigh: TypeAlias = Callable[[Floats], Floats]


def reweighted(sums: Sums, needs: Collection[str], examples: Floats) -> Sums:
    """The sums with `examples` rows in the classes, if each class's rows fared as they did."""
    return _rebuilt(sums, needs, examples, lambda counts: counts, prior=0)


def resampled(sums: Sums, needs: Collection[str], draws: int, random: np.random.Generator) -> Sums:
    """A Bayesian bootstrap of the rows, with a draw in the place of each checkpoint.

    One right and one wrong answer are added, shared among the classes. Otherwise a class whose
    few rows were all answered correctly would seem to be known exactly.
    """

    def weigh(counts: Floats) -> Floats:
        weights, filled = np.zeros((draws, *counts.shape[1:])), counts[0] > 0
        weights[:, filled] = random.gamma(counts[0, filled], size=(draws, filled.sum()))
        return weights

    present = sums["examples"] > 0
    examples = _shares(weigh(sums["examples"])) * sums["examples"].sum()
    # Metrics guard against empty classes by dividing by at least 1.
    examples = np.maximum(examples, present)
    return _rebuilt(sums, needs, examples, weigh, prior=1 / max(2, int(present.sum())))


def _rebuilt(
    sums: Sums, needs: Collection[str], examples: Floats, weigh: _Weigh, prior: float
) -> Sums:
    def share_right(right: Floats, rows: Floats, added: float = prior) -> Floats:
        both = np.stack([right, np.maximum(rows - right, 0)], axis=-1)
        return _shares(weigh(both + added * (rows > 0)[..., None]))[..., 0]

    correct = examples * share_right(sums["correct"], sums["examples"])
    made = {"examples": examples, "correct": correct}
    if "predicted" in needs:
        mistaken_for = weigh(np.maximum(sums["predicted"] - sums["correct"], 0) + prior)
        made["predicted"] = correct + _wrongly_predicted(examples - correct, mistaken_for)
    if "loss" in needs:
        made["loss"] = examples * _ratio(sums["loss"], sums["examples"])
    if any(name in needs for name in SCORE_SUMS):
        made |= _histograms(sums, examples, weigh, prior)
    if any(name in needs for name in CONFIDENCE_SUMS):
        rows = sums["confidence_examples"]
        cells = made["confidence_examples"] = examples[..., None] * _shares(weigh(rows))
        right = share_right(sums["confidence_correct"], rows, prior / rows.shape[-1])
        made["confidence_correct"] = cells * right
        made["confidence_total"] = cells * _ratio(sums["confidence_total"], rows)
    if any(name in needs for name in SUBGROUP_SUMS):
        rows = sums["subgroup_examples"]
        cells = examples[..., None] * _shares(weigh(rows))
        cells = made["subgroup_examples"] = np.maximum(cells, cells > 0)
        made["subgroup_correct"] = cells * share_right(sums["subgroup_correct"], rows)
    return made


def _wrongly_predicted(wrong: Floats, mistaken_for: Floats) -> Floats:
    """Deals each class's wrong answers out to the other classes. With two classes it is exact."""
    each = _ratio(wrong, mistaken_for.sum(axis=1, keepdims=True) - mistaken_for)
    return np.asarray(mistaken_for * (each.sum(axis=1, keepdims=True) - each))


def _histograms(sums: Sums, examples: Floats, weigh: _Weigh, prior: float) -> dict[str, Floats]:
    def spread(counts: Floats, rows: Floats, weight: float = 1) -> Floats:
        counts = counts.copy()
        counts[..., [0, -1]] += prior
        weights = weigh(weight * counts)
        weights *= _ratio(rows, weights.sum(axis=-1))[..., None]
        return weights

    positive, negative = (sums[name] for name in SCORE_SUMS)
    if examples.shape[1] == 2:  # a row's score for one class mirrors its score for the other
        second = spread(np.stack([negative[:, 1], positive[:, 1]], axis=1), examples)
        # Metrics recognise two classes by equal totals, so these have to add up exactly.
        second = np.round(second * _PARTS_OF_A_ROW) / _PARTS_OF_A_ROW
        both = (
            np.stack([second[:, 0, ::-1], second[:, 1]], axis=1),
            np.stack([second[:, 1, ::-1], second[:, 0]], axis=1),
        )
    else:
        others = examples.sum(axis=1, keepdims=True) - examples
        both = spread(positive, examples, _SHARED_ROW), spread(negative, others, _SHARED_ROW)
    return dict(zip(SCORE_SUMS, both, strict=True))


def _shares(counts: Floats) -> Floats:
    return _ratio(counts, counts.sum(axis=-1, keepdims=True))


def _ratio(part: Floats, whole: Floats) -> Floats:
    return np.asarray(part / np.where(whole > 0, whole, np.inf))
