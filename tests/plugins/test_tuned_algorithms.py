"""Algorithms on vision transformers: under each `tune`, and reaching into the blocks."""

import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import dgbench as dg
from dgbench.checks.harness import Harness
from dgbench.planning.algorithms import algorithm_entry
from dgbench.planning.backbones import BackboneEntry
from dgbench.planning.spec import Tuning
from dgbench_plugins.toolkit.domainbed_networks import URFeaturizer
from tests import catalogue
from tests.helpers import assert_same_evaluations, finish, plan_of, trainer_of
from tests.plugins.objectives.helpers import registry
from tests.tiny_transformers import WIDTH, TinyViT
from tests.training.test_tuning import keys

pytestmark = pytest.mark.xdist_group("transformers")

NETWORKS = [
    entry.name
    for entry in catalogue.built_ins()
    if not (entry.cls.is_fitted_at_once or entry.cls.makes_no_updates)
]


def harness_of(name, part):
    entry = algorithm_entry(registry(), name)
    backbone = BackboneEntry("tiny", TinyViT, TinyViT.Options(), Tuning(part=part, lora_rank=2))
    hparams = {"lr": 0.01, "weight_decay": 0.1, "batch_size": 4, "mlp_width": 8}
    return Harness(
        entry, (3, 10, 10), [20, 20], steps=4, warmup=1, hparams=hparams, backbone=backbone
    )


@pytest.mark.parametrize("part", ["lora", "head"])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_built_in_trains_what_it_should_and_nothing_else(name, part):
    harness = harness_of(name, part)
    if (name, part) == ("SagNet", "head"):
        assert "set another `tune`" in harness.refusal()
        return
    trainer = harness.trainer()
    networks = [each for each in trainer.algorithm.modules() if isinstance(each, dg.Backbone)]
    starts = [copy.deepcopy(each.state_dict()) for each in networks]
    while not trainer.ended:
        trainer.advance(evaluating=False)
    assert not trainer.diverged
    with trainer.scored_weights():
        moved = [
            {name for name, value in each.state_dict().items() if not value.equal(start[name])}
            for each, start in zip(networks, starts, strict=True)
        ]
    allowed = ("head.", "lora_A", "lora_B")
    assert [name for name in set().union(*moved) if not any(a in name for a in allowed)] == []
    assert any(name.startswith("head.") for name in moved[0])
    assert sum("lora_B" in name for name in moved[0]) == (4 if part == "lora" else 0)


def test_a_method_that_shapes_features_is_erm_on_a_head_and_says_so():
    warnings, settings = [], keys(tune="head")
    plan = plan_of(**settings | {"algorithms": ["MIRO", "IB_IRM"]}, warn=warnings.append)
    miro, other = plan.datasets[0].algorithms
    assert any("ERM, or nearly so" in each for each in miro.notes)
    assert not any("ERM, or nearly so" in each for each in other.notes)
    trained = finish(trainer_of(**settings | {"algorithms": ["MIRO"]}))
    assert_same_evaluations(trained, finish(trainer_of(**settings)))


def stem_and_blocks(backbone, x, change=lambda position, tokens: tokens):
    """timm's own steps, without hooks. Also returns the logits."""
    network = backbone.stages[0][0]
    outputs = [network.patch_embed(x)]
    tokens = network._pos_embed(outputs[0])
    for position, block in enumerate(network.blocks):
        outputs.append(tokens := change(position, block(tokens)))
    return outputs, backbone.head(network.norm(tokens)[:, 0])


@pytest.mark.verifies("MIRO")
def test_miro_has_a_variance_for_each_channel_of_the_stem_and_of_four_blocks():
    """On a ViT, the loss against a sum over the channels of its stem and of four blocks."""
    trainer = trainer_of(**keys("depth = 8", algorithms=["MIRO"]))
    miro, batch = trainer.algorithm, trainer.run_data.draw("main")
    with torch.no_grad():
        for weight in [*miro.backbone.parameters(), *miro.raw_variances]:
            weight += 0.1 * torch.randn_like(weight)
    (now, logits), (then, _) = (
        stem_and_blocks(n, batch.x) for n in (miro.backbone, miro.pretrained)
    )
    penalty = 0
    for position, raw in zip([0, 2, 4, 6, 8], miro.raw_variances, strict=True):
        assert raw.numel() == WIDTH
        for channel, b in enumerate(raw.flatten().tolist()):
            variance = math.log1p(math.exp(b)) + 1e-5
            gaps = now[position][:, :, channel] - then[position][:, :, channel]
            penalty += (gaps.square().mean() / variance + math.log(variance)) / 2 / WIDTH
    torch.testing.assert_close(miro.loss(batch), F.cross_entropy(logits, batch.y) + 0.1 * penalty)


def test_miro_counts_blocks_only_where_there_are_any():
    whole = trainer_of(**keys("[hparams]\nmiro_blocks = 0", algorithms=["MIRO"]))
    assert [each.shape for each in whole.algorithm.raw_variances] == [(WIDTH,)]
    assert whole.spec.id != next(plan_of(**keys(algorithms=["MIRO"])).runs()).id
    on_a_convolution = next(plan_of(datasets=["Squares"], algorithms=["MIRO"]).runs())
    assert "miro_blocks" not in on_a_convolution.spec.hparams


@pytest.mark.verifies("MixStyle")
def test_mixstyle_swaps_each_channels_statistics_over_the_tokens(monkeypatch):
    """On a ViT, the loss with the tokens' statistics swapped by hand after three blocks."""
    trainer = trainer_of(**keys("depth = 8\n[hparams]\nmixstyle_p = 1", algorithms=["MixStyle"]))
    batch = trainer.run_data.draw("main")
    monkeypatch.setattr(np.random, "beta", lambda _, __, size: np.zeros(size))
    monkeypatch.setattr(torch, "randperm", lambda n, device: torch.arange(n).flip(0))

    def restyled(position, tokens):
        mean, spread = tokens.mean(1, True), (tokens.var(1, keepdim=True) + 1e-6).sqrt()
        swapped = (tokens - mean) / spread * spread.flip(0) + mean.flip(0)
        return swapped if position in (1, 3, 5) else tokens

    _, logits = stem_and_blocks(trainer.algorithm.backbone, batch.x, restyled)
    torch.testing.assert_close(trainer.algorithm.loss(batch), F.cross_entropy(logits, batch.y))


@pytest.mark.parametrize("tune", ["attention", "head", "lora"])
def test_a_domainbed_class_sees_only_the_weights_that_train(tune):
    settings = keys("[hparams]\nweight_decay = 0.1", tune=tune)
    trainer = trainer_of(**settings | {"algorithms": ["ByHand"]})
    assert trainer.algorithm.wrapped.hparams["vit_attn_tune"] == (tune == "attention")
    adapted, own = finish(trainer), finish(trainer_of(**settings))
    np.testing.assert_allclose(adapted.sums["loss"], own.sums["loss"], rtol=1e-4)
    assert "trained_frozen_weights" not in adapted.provenance


@pytest.mark.parametrize(
    ("model", "shapes"),
    [("timm", [(WIDTH, 2, 2), *[(5, WIDTH)] * 4]), ("swin", [(WIDTH, 5, 5)] * 5)],
)
def test_miros_fork_gets_the_stem_and_the_quarters_of_a_transformer(model, shapes):
    adapter = trainer_of(**keys(f"model = '{model}'\ndepth = 8", algorithms=["ByHand"])).algorithm
    with adapter._lending():
        featurizer = URFeaturizer((1, 10, 10), {}, freeze=1, feat_layers="stem_block")
    _, inner = featurizer(torch.randn(3, 1, 10, 10), ret_feats=True)
    assert [each.shape[1:] for each in inner] == shapes
    trains = [next(block.parameters()).requires_grad for block in featurizer.backbone.find_blocks()]
    assert trains == [False] * 2 + [True] * 6
