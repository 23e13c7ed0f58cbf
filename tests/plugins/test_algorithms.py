import itertools
import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import dgbench as dg
from dgbench_plugins.algorithms.aflac import AFLAC, annealing
from dgbench_plugins.algorithms.coral import CORAL, moment_distance
from dgbench_plugins.algorithms.erm import ERM
from dgbench_plugins.backbones.mnistr_cnn import MNISTRCNN
from dgbench_plugins.datasets.mnistr import BMNISTR1
from tests.helpers import assert_same_evaluations, finish, trainer_of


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


@pytest.mark.shared
@pytest.mark.parametrize("cls", [ERM, CORAL])
def test_updates_follow_the_reference_trajectory(cls, shared_data):
    reference = json.loads((shared_data.parent / "reference/steps.json").read_text())
    initial = {k: torch.tensor(v, dtype=torch.float64) for k, v in reference["initial"].items()}

    class Reference(dg.Backbone):
        def build(self):
            first, self.head = nn.Linear(1, 1), nn.Linear(1, 1)
            for layer, name in ((first, "feature"), (self.head, "head")):
                layer.weight.data, layer.bias.data = (
                    initial[f"{name}_{p}"] for p in ("weight", "bias")
                )
            self.stages = nn.Sequential(first, nn.Tanh())

    expected = reference["algorithms"][cls.__name__]
    algorithm = create(cls, [[1]], expected["hparams"], lambda: Reference((1,), 1))
    probe = torch.tensor(reference["probe"], dtype=torch.float64)
    for x, y, logits in zip(reference["x"], reference["y"], expected["probe_logits"], strict=True):
        rows = torch.tensor(x, dtype=torch.float64).flatten(0, 1)
        algorithm.update(batch_of(rows, torch.tensor(y).flatten(), list(map(len, y))))
        np.testing.assert_allclose(algorithm(probe).detach(), logits, atol=1e-6)


@pytest.fixture
def aflac():
    """On BMNISTR-1's five sources for M0, before the split, with a uniform discriminator."""
    dataset = BMNISTR1(BMNISTR1.Options(), None)
    dataset.prepare()
    counts = np.array([np.bincount(dataset.examples(d, 0).y) for d in dataset.domains[1:]])
    algorithm = create(AFLAC, counts / counts.sum(), {"gamma": 10.0})
    nn.init.zeros_(algorithm.discriminator[-1].weight)
    nn.init.zeros_(algorithm.discriminator[-1].bias)
    return algorithm


def test_aflacs_domain_given_class_is_the_papers(aflac):
    thinned = [count / 275 for count in (85, 70, 55, 40, 25)]
    np.testing.assert_allclose(aflac.domain_given_class, [thinned] * 5 + [[0.2] * 5] * 5, rtol=1e-6)


@pytest.mark.parametrize("label", range(10))
def test_aflacs_kl_against_a_uniform_discriminator_is_the_papers(aflac, label):
    aflac.loss(batch_of(torch.ones(2, 1), [label] * 2, [1, 1, 0, 0, 0]))
    assert aflac.logged.take()["kl"] == pytest.approx(0.077941 if label <= 4 else 0, abs=5e-7)


@pytest.mark.parametrize(("t", "factor"), [(1, 0.462117), (5, 0.986614), (10, 0.999909)])
def test_aflacs_annealing_is_the_papers_and_counts_steps_from_1(aflac, t, factor):
    assert annealing(t / 10) == pytest.approx(factor, abs=5e-7)
    aflac.step = t - 1
    loss = aflac.loss(batch_of(torch.ones(2, 1), [0, 9], [2, 0, 0, 0, 0]))
    assert loss.item() == pytest.approx(math.log(10) + 10 * factor * 0.077941 / 2, abs=1e-5)


def test_aflac_takes_empty_cells_and_absent_classes_without_nan():
    algorithm = create(AFLAC, [[0.5, 0.25, 0], [0, 0.25, 0]], {"gamma": 1.0})
    assert algorithm.domain_given_class.tolist() == [[1, 0], [0.5, 0.5], [0, 0]]
    algorithm.loss(batch_of(torch.ones(2, 1), [0, 1], [1, 1])).backward()
    assert all(parameter.grad.isfinite().all() for parameter in algorithm.parameters())


def test_each_of_aflacs_two_steps_moves_its_own_network_alone():
    algorithm = trainer_of(algorithms=["AFLAC"]).algorithm
    moves, minimize = [], algorithm.minimize

    def watched(*arguments):
        before = {name: value.clone() for name, value in algorithm.named_parameters()}
        minimize(*arguments)
        after = algorithm.named_parameters()
        moves.append({n.split(".")[0] for n, value in after if not value.equal(before[n])})

    algorithm.minimize = watched
    for _ in range(2):
        algorithm.update(algorithm.draw())
    assert moves == [{"discriminator"}, {"backbone"}] * 2


@pytest.mark.parametrize(("name", "weight"), [("AFLAC", "gamma"), ("CORAL", "mmd_gamma")])
def test_with_no_weight_on_its_penalty_a_method_is_exactly_erm(name, weight):
    erm = finish(trainer_of(sampler="pooled"))
    off, on = (
        finish(trainer_of(f"[hparams]\n{weight} = {value}", algorithms=[name], sampler="pooled"))
        for value in (0, 1)
    )
    assert_same_evaluations(off, erm)
    assert not np.array_equal(on.sums["loss"], erm.sums["loss"])


@pytest.mark.parametrize("name", ["AFLAC", "CORAL"])
def test_with_one_source_a_method_is_exactly_erm(name):
    results = [
        finish(trainer_of(algorithms=[algorithm], targets=[["north", "east", "south"]]))
        for algorithm in (name, "ERM")
    ]
    assert_same_evaluations(*results)


def test_the_networks_have_the_papers_parameter_counts():
    algorithm = create(AFLAC, [[0.02] * 10] * 5, {}, lambda: MNISTRCNN((1, 16, 16), 10))
    parts = algorithm.backbone.stages, algorithm.backbone.head, algorithm.discriminator
    assert [sum(p.numel() for p in part.parameters()) for part in parts] == [126280, 21210, 10605]
