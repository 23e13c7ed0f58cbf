import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import dgbench as dg
from dgbench_plugins.algorithms.hierarchy_irm import HierarchyIRM
from tests.helpers import finish, hierarchy_table, trainer_of
from tests.plugins.test_algorithms import Direct

GROUP_OF = (0, 1, 1)


def irm(make_backbone=lambda: Direct((1,), 3), full=True, **hparams):
    task = dg.Task(
        input_shape=(1,),
        classes=("a", "b", "c"),
        domains=("exact",),
        steps=9,
        n_examples=9,
        joint=torch.full((1, 3), 1 / 3),
        hierarchy=dg.Hierarchy(group_of=GROUP_OF, coarse_domains=("p", "q")),
        full_batches=full,
    )
    defaults = {"lr": 0.1, "weight_decay": 0, "irm_lambda": 9.0, "irm_penalty_anneal_iters": 0}
    hparams = defaults | {"scalar_penalty": False} | hparams
    setup = dg.Setup(
        task=task, hparams=hparams, make_backbone=make_backbone, draw=None, optimizer="sgd"
    )
    return HierarchyIRM.create(setup)


def batch_of(x, groups, sizes):
    """With one exact row, of class 0."""
    domain, zero = (
        torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes)),
        torch.tensor([0]),
    )
    coarse = dg.CoarseBatch(
        x=x, group=torch.as_tensor(groups), domain=domain, index=domain, sizes=tuple(sizes)
    )
    return dg.Batch(x=x[:1], y=zero, domain=zero, index=zero, sizes=(1,), coarse=coarse)


@pytest.mark.verifies("HierarchyIRM")
def test_the_objective_equals_a_value_worked_out_by_hand():
    """Its loss on a small batch, against the formula written out in numbers."""
    # The logits are 0, so ∂R_z/∂logits is (−2, 1, 1)/3 in group 0 and (2, −1, −1)/6 in group 1.
    # Their squares, 2/3 and 1/6, count once for the bias and x² times for the weight.
    batch = batch_of(torch.tensor([[2.0], [1.0]]), [0, 1], [1, 1])
    penalty = 2 / 3 * (1 + 4) + 1 / 6 * (1 + 1)
    assert irm().loss(batch).item() == pytest.approx(math.log(3) + 9 * penalty)
    warming = irm(irm_penalty_anneal_iters=1)
    assert warming.loss(batch).item() == pytest.approx(math.log(3) + penalty)


def test_a_minibatch_multiplies_its_halves_and_a_lone_row_sits_out():
    # The two slopes above have the product −1/3, times 1 + 2 · 1.
    batch = batch_of(torch.tensor([[2.0], [1.0], [7.0]]), [0, 1, 0], [2, 1])
    assert irm(full=False).loss(batch).item() == pytest.approx(math.log(3) + 9 * -1)


class Deep(dg.Backbone):
    """Its head has a hidden layer, as the AFLAC paper's networks' do."""

    def build(self):
        self.feature_dim, self.stages = 4, nn.Sequential(nn.Linear(1, 4), nn.Tanh())
        self.head = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3))


@given(st.integers(0, 999), st.booleans())
def test_the_penalty_and_its_gradient_equal_plain_autograds(seed, scalar):
    torch.manual_seed(seed)
    method = irm(lambda: Deep((1,), 3), scalar_penalty=scalar).double()
    network = method.backbone
    rows = batch_of(torch.randn(9, 1).double(), torch.randint(2, (9,)), [4, 5]).coarse
    expected = 0
    for x, z in zip(rows.x.split([4, 5]), rows.group.split([4, 5]), strict=True):
        multiplier = torch.ones((), dtype=torch.float64, requires_grad=True)
        p = (network(x) * multiplier).softmax(dim=1)
        risk = F.nll_loss(torch.stack([p[:, 0], p[:, 1] + p[:, 2]], dim=1).log(), z)
        at = [multiplier] if scalar else list(network.head.parameters())
        expected += sum(g.square().sum() for g in torch.autograd.grad(risk, at, create_graph=True))
    penalty = method.penalty(network.features(rows.x), rows)
    torch.testing.assert_close(penalty, expected)
    weights = list(network.parameters())
    torch.testing.assert_close(*(torch.autograd.grad(p, weights) for p in (penalty, expected)))


def test_a_step_divides_the_loss_and_its_weight_decay_by_lambda():
    torch.manual_seed(0)
    method = irm(lambda: Deep((1,), 3), weight_decay=0.5)
    batch, weight = (
        batch_of(torch.randn(4, 1), [0, 1, 1, 0], [2, 2]),
        method.backbone.head[0].weight,
    )
    [gradient] = torch.autograd.grad(method.loss(batch), weight)
    expected = weight.detach() - 0.1 * (gradient + 0.5 * weight.detach()) / 9
    method.update(batch)
    torch.testing.assert_close(weight.detach(), expected)


@pytest.mark.parametrize(
    ("method", "second_stage"),
    [("CoarseFineTune", {"stages", "head"}), ("CoarseFeatures", {"head"})],
)
def test_what_each_stage_trains(method, second_stage):
    trainer = trainer_of(hierarchy_table() + "[hparams]\nweight_decay = 0.1", algorithms=[method])

    def moved_in(steps):
        before = {name: p.clone() for name, p in trainer.algorithm.named_parameters()}
        for _ in range(steps):
            trainer.advance()
        return {
            name.removeprefix("backbone.").split(".")[0]
            for name, p in trainer.algorithm.named_parameters()
            if not torch.equal(p, before[name])
        }

    assert moved_in(6) == {"stages", "coarse_head"}
    assert moved_in(6) == second_stage
    assert trainer.evaluated_steps == [8, 12]  # step 4 never saw a class


@pytest.mark.parametrize("method", ["HierarchyIRM", "CoarseFineTune", "CoarseFeatures"])
@pytest.mark.parametrize("sampler", ["pooled", "per-domain"])
def test_each_runs_on_a_convolutional_network_with_several_exact_domains(method, sampler):
    tables = """
    [hierarchy.MNISTR]
    groups = { low = [0, 1, 2, 3, 4], high = [5, 6, 7, 8, 9] }
    exact = ["M15", "M30"]
    [hparams]
    batch_size = 5
    """
    keys = {"datasets": ["MNISTR"], "targets": ["M0"], "steps": 3, "sampler": sampler}
    trainer = trainer_of(tables, algorithms=[method], **keys)
    assert trainer.algorithm.task.hierarchy.coarse_domains == ("M45", "M60", "M75")
    result = finish(trainer)
    assert result.state == "done"
    assert not result.provenance.get("untrained")


@pytest.mark.verifies("CoarseFineTune", "CoarseFeatures")
@pytest.mark.parametrize("method", ["CoarseFineTune", "CoarseFeatures"])
def test_each_stages_loss_equals_numpys(method):
    """The loss of each stage's first step, against a cross-entropy computed in NumPy."""
    algorithm = trainer_of(hierarchy_table(), algorithms=[method]).algorithm
    batch = algorithm.draw()
    for step, name, rows, labels, head in [
        (0, "coarse_loss", batch.coarse.x, batch.coarse.group, algorithm.coarse_head),
        (6, "loss", batch.x, batch.y, algorithm.backbone.head),
    ]:
        p = np.exp(head(algorithm.backbone.features(rows)).detach().numpy())
        expected = -np.log(p[np.arange(len(p)), labels] / p.sum(axis=1)).mean()
        algorithm.step = step
        algorithm.update(batch)
        assert algorithm.logged.take() == {name: pytest.approx(expected, rel=1e-5)}
