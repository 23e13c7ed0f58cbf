"""Which rows batch norm sees together."""

import pytest
import torch

from dgbench_plugins.toolkit.passes import (
    frozen_features,
    keeping_buffers,
    minibatches,
    separate_features,
)
from tests.plugins.objectives.helpers import (
    CLASSES,
    VECTOR,
    Dense,
    assert_close,
    assert_same,
    build,
    copies,
    inputs_to,
    random_batch,
    update,
)

SEPARATE = "Fish GroupDRO CORAL MMD MTL ANDMask SANDMask IGA CausIRL_CORAL CausIRL_MMD EQRM"
TOGETHER = (
    "ERM IRM VREx SD IB_ERM IB_IRM CAD CondCAD RDM RSC DANN CDANN SelfReg Fishr TRM URM ADRMX"
)


def rows_per_pass(name, sizes):
    algorithm = build(name)
    seen = inputs_to(algorithm.backbone.stages)
    update(algorithm, random_batch(sizes))
    assert all(weight.isfinite().all() for weight in algorithm.parameters())
    return [len(rows) for rows in seen]


@pytest.mark.parametrize("name", SEPARATE.split())
def test_these_pass_each_domain_on_its_own(name):
    assert rows_per_pass(name, (2, 3, 4)) == [2, 3, 4]
    assert rows_per_pass(name, (2, 0, 4)) == [2, 4]


@pytest.mark.parametrize("name", TOGETHER.split())
def test_these_pass_the_whole_batch_once(name):
    assert rows_per_pass(name, (2, 3, 4)) == [9]


@pytest.mark.parametrize("name", [*SEPARATE.split(), "Mixup", "MLDG", "Transfer"])
def test_batch_norm_never_gets_a_single_row(name):
    for sizes in [(1, 3, 4), (1, 3, 0), (1, 1, 1)]:
        assert min(rows_per_pass(name, sizes)) > 1


@pytest.mark.parametrize(("sizes", "groups"), [((3, 0, 4), [3, 4]), ((3, 1, 4), [8])])
def test_separate_features_are_normalised_by_their_own_domain(sizes, groups):
    network, batch, expected = Dense(VECTOR, CLASSES), random_batch(sizes), []
    for x in batch.x.split(groups):
        h = x @ network.stages[0][0].weight.T
        expected.append(((h - h.mean(dim=0)) / (h.var(dim=0, correction=0) + 1e-5).sqrt()).tanh())
    assert_close(separate_features(network, batch), torch.cat(expected))


def test_with_frozen_batch_norm_one_pass_serves_and_no_row_sits_out():
    network, batch = Dense(VECTOR, CLASSES), random_batch((3, 1, 4))
    assert [len(y) for _, y in minibatches(network, batch)] == [3, 4]
    network.stages[0][1].eval()
    assert [len(y) for _, y in minibatches(network, batch)] == [3, 1, 4]
    seen = inputs_to(network.stages)
    separate_features(network, random_batch((3, 2, 4)))
    assert [len(rows) for rows in seen] == [9]


def test_side_passes_leave_the_statistics_and_the_modes_alone():
    algorithm, x = build("ERM"), random_batch().x
    network, [before] = algorithm.backbone, copies(algorithm, "backbone")
    network.head.eval()
    modes = [module.training for module in network.modules()]
    with keeping_buffers(network):
        network(x)
    features = frozen_features(network, x)
    assert not features.requires_grad
    assert_close(features, before.eval().features(x))
    assert_same(network, before)
    assert [module.training for module in network.modules()] == modes
