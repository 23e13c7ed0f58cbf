import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import dgbench as dg
from dgbench.api.metric import SUMS
from dgbench.registry import Registry
from dgbench.training.evaluation.sums import class_sums

REFERENCES = {
    "accuracy": metrics.accuracy_score,
    "balanced-accuracy": metrics.balanced_accuracy_score,
    "f1": lambda y, guess: metrics.f1_score(y, guess, labels=np.unique(y), average="macro"),
    "worst-class": lambda y, guess: metrics.recall_score(
        y, guess, labels=np.unique(y), average=None
    ).min(),
}


@pytest.mark.filterwarnings("ignore::UserWarning:sklearn")
@pytest.mark.parametrize("name", REFERENCES)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=30))
def test_a_metric_agrees_with_scikit_learn_even_with_absent_classes(name, pairs):
    y, guess = np.array(pairs).T
    sums = dict(zip(SUMS, class_sums(torch.eye(5)[guess], y)[:, None], strict=True))
    metric = Registry().load("metric", name)()
    needed = {key: sums[key] for key in metric.needs}
    assert metric(needed) == pytest.approx([REFERENCES[name](y, guess)])


@pytest.mark.parametrize(("axis", "shape"), [(None, (3, 2)), (0, (3, 2)), (0, (3, 3))])
def test_a_metric_that_mixes_checkpoints_is_refused(axis, shape):
    class Careless(dg.Metric):
        def compute(self, sums):
            return sums["correct"].sum(axis) / sums["examples"].sum(axis)

    with pytest.raises(dg.InputError, match="class axis alone"):
        Careless()({"examples": np.ones(shape), "correct": np.ones(shape)})
