import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import dgbench as dg
from dgbench_plugins.algorithms.coral import CORAL, moment_distance
from tests.helpers import assert_same_evaluations, finish, trainer_of

ADVERSARIAL = ["DAN", "CIDDG", "AFLAC-Abl", "AFLAC"]


class Direct(dg.Backbone):
    """The input is the features, and the logits start at zero."""

    def build(self):
        [self.feature_dim] = self.input_shape
        self.stages = nn.Sequential()
        self.head = nn.Linear(self.feature_dim, self.n_classes)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)


def create(cls, joint, hparams, make_backbone=None, steps=10):
    joint = torch.tensor(joint, dtype=torch.float64)
    domains, classes = (tuple(map(str, range(n))) for n in joint.shape)
    task = dg.Task(
        input_shape=(1,), classes=classes, domains=domains, steps=steps, n_examples=9, joint=joint
    )
    setup = dg.Setup(
        task=task,
        hparams={"lr": 0.1, "weight_decay": 0, "discriminator_dropout": 0} | hparams,
        make_backbone=make_backbone or (lambda: Direct((1,), len(classes))),
        draw=None,
    )
    return cls.create(setup)


def batch_of(x, y, sizes):
    domain = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return dg.Batch(x=x, y=torch.as_tensor(y), domain=domain, index=domain, sizes=tuple(sizes))


def test_corals_loss_equals_a_value_worked_out_by_hand():
    # Means 1 and 4, variances 2 and 9: (1 − 4)² + (2 − 9)² = 58. The lone row sits out.
    coral = create(CORAL, [[1, 1]] * 4, {"mmd_gamma": 0.5})
    x = torch.tensor([[0.0], [2.0], [1.0], [4.0], [7.0], [50.0]])
    loss = coral.loss(batch_of(x, [0] * 6, [2, 3, 0, 1]))
    assert loss.item() == pytest.approx(math.log(2) + 0.5 * 58)


@given(st.lists(st.integers(2, 6), min_size=2, max_size=5), st.integers(0, 99))
def test_corals_penalty_is_the_mean_over_pairs(sizes, seed):
    domains = [np.random.default_rng([seed, i]).normal(size=(n, 3)) for i, n in enumerate(sizes)]
    pairs = [
        ((a.mean(0) - b.mean(0)) ** 2).mean() + ((np.cov(a.T) - np.cov(b.T)) ** 2).mean()
        for a, b in itertools.combinations(domains, 2)
    ]
    assert moment_distance(list(map(torch.tensor, domains))).item() == pytest.approx(np.mean(pairs))


@pytest.mark.parametrize(
    ("name", "weight"), [*((name, "gamma") for name in ADVERSARIAL), ("CORAL", "mmd_gamma")]
)
def test_with_no_weight_on_its_penalty_a_method_is_exactly_erm(name, weight):
    erm = finish(trainer_of(sampler="pooled"))
    off, on = (
        finish(trainer_of(f"[hparams]\n{weight} = {value}", algorithms=[name], sampler="pooled"))
        for value in (0, 1)
    )
    assert_same_evaluations(off, erm)
    assert not np.array_equal(on.sums["loss"], erm.sums["loss"])


@pytest.mark.parametrize("name", [*ADVERSARIAL, "CORAL"])
def test_with_one_source_a_method_is_exactly_erm(name):
    results = [
        finish(trainer_of(algorithms=[algorithm], targets=[["north", "east", "south"]]))
        for algorithm in (name, "ERM")
    ]
    assert_same_evaluations(*results)
