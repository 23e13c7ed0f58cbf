"""The AFLAC paper's methods."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from dgbench_plugins.algorithms.aflac import AFLAC, AFLACAbl, annealing
from dgbench_plugins.algorithms.ciddg import CIDDG
from dgbench_plugins.algorithms.dan import DAN
from dgbench_plugins.backbones.mnistr_cnn import MNISTRCNN
from dgbench_plugins.backbones.wisdm_cnn import WISDMCNN
from dgbench_plugins.datasets.digits.mnistr import BMNISTR1
from tests.helpers import assert_same_evaluations, finish, interrupted_at, trainer_of
from tests.plugins.test_algorithms import ADVERSARIAL, Direct, batch_of, create

# p(d) = (5/8, 3/8). p(d|y) = (3/4, 1/4) and (1/2, 1/2). p(y|d) = (3/5, 2/5) and (1/3, 2/3).
JOINT = [[3 / 8, 2 / 8], [1 / 8, 2 / 8]]
# The last step of ten, with γ = 2.
WEIGHT = 2 * 0.9999092
ln = math.log


def tiny(cls, make_backbone=None):
    """Each discriminator gives domain 0 the logit h and domain 1 the logit 0. So does the head."""
    algorithm = create(cls, JOINT, {"gamma": 2.0}, make_backbone)
    algorithm.step = 9
    for layer in algorithm.modules():
        if isinstance(layer, nn.Linear):
            layer.weight.data = torch.eye(len(layer.weight), 1)
            nn.init.zeros_(layer.bias)
    return algorithm


def tiny_batch():
    """(domain, class) are (0, 0), (0, 1) and (1, 1), and each net gives 0 a share 3/4, 2/3, 4/5."""
    return batch_of(torch.tensor([[3.0], [2.0], [4.0]]).log(), [0, 1, 1], [2, 1])


RISK = -(ln(3 / 4) + ln(1 / 3) + ln(1 / 5)) / 3
DOMAIN_LOSS = -(ln(3 / 4) + ln(2 / 3) + ln(1 / 5)) / 3


@pytest.mark.verifies("AFLAC")
def test_aflacs_objective_equals_a_value_worked_out_by_hand():
    """Its loss on a small batch, against the formula written out in numbers."""
    kl = (0 + (ln(3 / 4) + ln(3 / 2)) / 2 + (ln(5 / 8) + ln(5 / 2)) / 2) / 3
    assert tiny(AFLAC).loss(tiny_batch()).item() == pytest.approx(RISK + WEIGHT * kl)
    assert tiny(AFLAC).discriminator_loss(tiny_batch()).item() == pytest.approx(DOMAIN_LOSS)


@pytest.mark.verifies("AFLAC-Abl")
def test_the_ablations_objective_equals_a_value_worked_out_by_hand():
    """Its loss on a small batch, against the formula written out in numbers."""
    kl = sum(5 / 8 * ln(5 / 8 / q) + 3 / 8 * ln(3 / 8 / (1 - q)) for q in (3 / 4, 2 / 3, 4 / 5)) / 3
    assert tiny(AFLACAbl).loss(tiny_batch()).item() == pytest.approx(RISK + WEIGHT * kl)


@pytest.mark.verifies("CIDDG")
def test_ciddgs_objective_equals_a_value_worked_out_by_hand():
    """Its loss on a small batch, against the formula written out in numbers."""
    ciddg = tiny(CIDDG)
    ciddg.class_discriminators[1][-1].weight.data *= 2  # class 1's shares are now 4/5 and 16/17
    conditional = -(ln(3 / 4) + ln(4 / 5) + ln(1 / 17)) / 3
    normalised = -(5 / 6 * ln(3 / 4) + 5 / 4 * ln(2 / 3) + 3 / 4 * ln(1 / 5)) / 3
    both = conditional + normalised
    assert ciddg.discriminator_loss(tiny_batch()).item() == pytest.approx(both)
    assert ciddg.loss(tiny_batch()).item() == pytest.approx(RISK - WEIGHT * both)


def test_ciddgs_discriminators_start_equal_and_are_separate():
    ciddg = create(CIDDG, JOINT, {"gamma": 1.0})
    weights = [net[0].weight for net in (ciddg.discriminator, *ciddg.class_discriminators)]
    assert all(weight.equal(weights[0]) for weight in weights)
    assert len({weight.data_ptr() for weight in weights}) == 3


@pytest.mark.verifies("DAN")
def test_dan_reverses_and_scales_the_encoders_gradient_alone():
    """Its gradients on a small batch, against values worked out separately."""
    dan, batch = tiny(DAN), tiny_batch()
    batch.x.requires_grad_()
    loss = dan.loss(batch)
    loss.backward()
    assert loss.item() == pytest.approx(RISK + DOMAIN_LOSS)
    # A cross-entropy's slope in the first logit is that logit's share, less 1 if it is the answer.
    of_risk, of_domain = np.array([[-1 / 4, 2 / 3, 4 / 5], [-1 / 4, -1 / 3, 4 / 5]]) / 3
    np.testing.assert_allclose(batch.x.grad[:, 0], of_risk - WEIGHT * of_domain, rtol=1e-5)
    assert dan.discriminator[-1].bias.grad[0].item() == pytest.approx(of_domain.sum(), rel=1e-5)


@given(*[st.lists(st.integers(1, 9), min_size=2, max_size=4)] * 2)
def test_aflac_is_its_ablation_where_class_and_domain_are_independent(by_domain, by_class):
    joint = np.outer(by_domain, by_class) / (sum(by_domain) * sum(by_class))
    batch = batch_of(torch.tensor([[1.0], [-2.0]]), [0, 1], [1, 1])
    full, ablated = (create(cls, joint, {"gamma": 3.0}) for cls in (AFLAC, AFLACAbl))
    ablated.discriminator = full.discriminator
    assert full.loss(batch).item() == pytest.approx(ablated.loss(batch).item())


@pytest.mark.parametrize("cls", [DAN, CIDDG, AFLACAbl, AFLAC])
def test_empty_cells_and_absent_classes_give_no_nan(cls):
    algorithm = create(cls, [[0.5, 0.25, 0], [0, 0.25, 0]], {"gamma": 1.0})
    algorithm.loss(batch_of(torch.ones(2, 1), [0, 1], [1, 1])).backward()
    gradients = [p.grad for p in algorithm.parameters() if p.grad is not None]
    assert all(values.isfinite().all() for values in [*gradients, *algorithm.buffers()])


@pytest.mark.parametrize("sampler", ["pooled", "per-domain", "class-balanced"])
def test_aflac_aims_at_what_its_discriminator_really_sees(sampler):
    keys = {"datasets": ["BMNISTR-2"], "targets": ["M0"], "sampler": sampler}
    aflac = trainer_of("[hparams]\nbatch_size = 500", algorithms=["AFLAC"], **keys).algorithm
    seen = np.zeros((10, 5))
    for batch in (aflac.draw("discriminator") for _ in range(60)):
        np.add.at(seen, (batch.y, batch.domain), 1)
    assert not seen[:5, 4].any()
    shares = seen / seen.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(aflac.domain_given_class, shares, atol=0.015)


@pytest.mark.parametrize("name", ["CIDDG", "AFLAC-Abl", "AFLAC"])
def test_each_of_the_two_steps_moves_its_own_network_alone(name):
    algorithm = trainer_of("[hparams]\nweight_decay = 0.1", algorithms=[name]).algorithm
    moves, minimize = [], algorithm.minimize

    def watched(*arguments):
        before = {name: value.clone() for name, value in algorithm.named_parameters()}
        minimize(*arguments)
        after = algorithm.named_parameters()
        moves.append({n for n, value in after if not value.equal(before[n])})

    algorithm.minimize = watched
    for _ in range(2):
        algorithm.update(algorithm.draw())
    every = {name for name, _ in algorithm.named_parameters()}
    network = {name for name in every if name.startswith("backbone")}
    assert moves == [every - network, network] * 2


def test_the_discriminators_step_leaves_batch_norms_averages_alone():
    class Normalised(Direct):
        def build(self):
            super().build()
            self.stages.append(nn.BatchNorm1d(1))

    aflac = tiny(AFLAC, lambda: Normalised((1,), 2))
    [norm] = aflac.backbone.stages
    aflac.discriminator_loss(tiny_batch())
    assert (norm.running_mean.item(), norm.num_batches_tracked.item()) == (0, 0)
    aflac.loss(tiny_batch())
    assert norm.running_mean.item() == pytest.approx(0.1 * ln(24) / 3)


@pytest.mark.parametrize("name", ADVERSARIAL)
def test_a_resumed_run_ends_the_same(name):
    keys = {"algorithms": [name], "sampler": "pooled"}
    assert_same_evaluations(finish(interrupted_at(5, **keys)), finish(trainer_of(**keys)))


def test_the_wisdm_encoder_has_the_papers_parameter_count():
    assert sum(p.numel() for p in WISDMCNN((3, 60), 6).stages.parameters()) == 93_660
    for frames in (24, 61, 128):
        assert WISDMCNN((3, frames), 6)(torch.zeros(2, 3, frames)).shape == (2, 6)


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


def test_the_networks_have_the_papers_parameter_counts():
    algorithm = create(AFLAC, [[0.02] * 10] * 5, {}, lambda: MNISTRCNN((1, 16, 16), 10))
    parts = algorithm.backbone.stages, algorithm.backbone.head, algorithm.discriminator
    assert [sum(p.numel() for p in part.parameters()) for part in parts] == [126280, 21210, 10605]
