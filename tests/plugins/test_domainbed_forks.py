"""Small classes with the calling conventions of DomainBed's forks, and of its odder classes."""

import itertools
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import dgbench as dg
from dgbench.registry import Registry
from tests.helpers import (
    TOYS,
    assert_same_evaluations,
    finish,
    interrupted_at,
    plan_of,
    trainer_of,
)

NEVER_BUILT = """
def Featurizer(*_): 1 / 0
def URFeaturizer(*_, **__): 1 / 0
class ResNet: pass
"""
ALGORITHMS = """
import torch
import torch.nn.functional as F
from torch import nn
from domainbed import networks
from domainbed.networks.inner import ResNet, URFeaturizer

class Plain(nn.Module):
    def __init__(self, input_shape, num_classes, num_domains, hparams):
        super().__init__()
        self.hparams, self.steps = hparams, []
        self.featurizer = self.features_for(input_shape)
        self.classifier = nn.Linear(self.featurizer.n_outputs, num_classes)
        trained = [*self.featurizer.parameters(), *self.classifier.parameters()]
        self.optimizer = {"adam": torch.optim.Adam}[hparams["optimizer"]](trained, lr=hparams.lr)

    def features_for(self, input_shape):
        return networks.Featurizer(input_shape, self.hparams)

    def update(self, x, y, **kwargs):
        self.steps.append(kwargs["step"])
        loss = F.cross_entropy(self.predict(torch.cat(x)), torch.cat(y))
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"loss": loss.item()}

    def predict(self, x):
        return self.classifier(self.featurizer(x))

class Anchored(Plain):
    def features_for(self, shape):
        layers = self.hparams.feat_layers
        self.anchor = URFeaturizer(shape, self.hparams, freeze="all", feat_layers=layers)
        return URFeaturizer(shape, self.hparams, feat_layers=layers)

class Zeroed(Plain):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        nn.init.zeros_(self.classifier.weight)

class Squashed(Plain):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        assert type(self.featurizer) in [int, ResNet]
        self.featurizer.activation = nn.Tanh()

class TwoViews(Plain):
    transforms = {"x2": None}

class Troubled(Plain):
    def update(self, x, y):
        trouble = self.hparams.trouble
        assert trouble != "backpack", "Install backpack"
        if trouble == "cuda":
            raise AssertionError("Torch not compiled with CUDA enabled")
        if trouble == "key":
            return self.hparams["rho"]
        return self.hparams.rho if trouble == "attribute" else {}["rho"]
"""
PLUGIN = """
import sys
from pathlib import Path
sys.path.insert(0, str(Path(__file__).with_suffix("")))
from domainbed import algorithms
from dgbench_plugins.toolkit.domainbed import Adapter
"""
NAMES = ("Plain", "Anchored", "Zeroed", "Squashed", "TwoViews", "Troubled")
DROPOUT = "[backbone_options]\ndropout = 0.2\n"
RESNET = "[backbone_options]\npretrained = false\n"


@pytest.fixture(autouse=True)
def _own_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "domainbed"]:
        del sys.modules[name]


def fork(prefix="Fork", has_init=False):
    """Writes a fork in which `networks` is a package, and returns its plugin file."""
    adapters = "".join(
        f"class {prefix}{name}(Adapter):\n    wraps = algorithms.{name}\n"
        "    space = {'trouble': ''}\n"
        for name in NAMES
    )
    files = {
        "domainbed/algorithms.py": ALGORITHMS,
        "domainbed/networks/__init__.py": "from .inner import *",
        "domainbed/networks/inner.py": NEVER_BUILT,
    }
    for name, text in (files | ({"domainbed/__init__.py": ""} if has_init else {})).items():
        Path(prefix, name).parent.mkdir(parents=True, exist_ok=True)
        Path(prefix, name).write_text(text)
    Path(f"{prefix}.py").write_text(PLUGIN + adapters)
    return f"{prefix}.py"


def keys(name, *other_forks):
    return {"algorithms": [f"Fork{name}"], "plugins": [str(TOYS), fork(), *other_forks]}


def test_a_forks_erm_is_erm_up_to_rounding_beside_another_fork():
    trainer = trainer_of(DROPOUT, **keys("Plain", fork("Other")))
    result, erm = finish(trainer), finish(trainer_of(DROPOUT))
    for key, sums in erm.sums.items():
        np.testing.assert_allclose(result.sums[key], sums, rtol=1e-5, err_msg=key)
    assert trainer.algorithm.wrapped.steps == list(range(12))
    assert_same_evaluations(result, finish(interrupted_at(5, tables=DROPOUT, **keys("Plain"))))


@pytest.mark.parametrize("has_init", list(itertools.product([False, True], repeat=2)))
def test_each_plugin_file_gets_its_own_fork_with_or_without_an_init_file(has_init):
    prefixes = ("First", "Second")
    files = [Path(file).resolve() for file in map(fork, prefixes, has_init)]
    for registry in (Registry(files), Registry(files)):
        for prefix in prefixes:
            update = registry.load("algorithm", f"{prefix}Plain").wraps.update
            assert Path(update.__code__.co_filename).parents[1].name == prefix


def test_a_class_that_initialises_its_classifier_keeps_those_weights():
    assert not trainer_of(**keys("Zeroed")).algorithm.wrapped.classifier.weight.any()


def test_an_activation_that_is_assigned_to_the_featurizer_applies():
    featurizer = trainer_of(**keys("Squashed")).algorithm.wrapped.featurizer
    x = torch.tensor([[5.0, -3.0]])
    assert featurizer(x).equal(featurizer.backbone.features(x).tanh())


def test_a_class_is_told_what_it_trains_on_and_can_reach_into_a_resnet():
    told = trainer_of(**keys("Plain"), sampler="class-balanced").algorithm.wrapped.hparams
    assert (told.resnet18, told.data_augmentation, told.class_balanced) == (False, False, True)

    for number in range(20):
        file = Path(
            "photos", "north" if number < 10 else "south", "ab"[number % 2], f"{number}.png"
        )
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (number, 0, 0)).save(file)
    data = '[dataset.Photos]\nkind = "image-folder"\npath = "photos"\nsize = 32\n'
    adapter = trainer_of(data + RESNET, **keys("Anchored"), datasets=["Photos"]).algorithm.eval()
    told, featurizer, anchor = (
        getattr(adapter.wrapped, n) for n in ("hparams", "featurizer", "anchor")
    )
    assert (told.resnet18, told.data_augmentation, told.class_balanced) == (True, True, False)
    assert (told.model, told.pretrained, told.freeze_bn) == ("resnet18", False, False)
    assert featurizer.backbone is adapter.backbone
    assert all(p.requires_grad for p in featurizer.parameters())
    assert not any(p.requires_grad for p in anchor.parameters())

    x, network = torch.randn(2, 3, 32, 32), featurizer.network
    features, inner = featurizer(x, ret_feats=True)
    assert [each.shape[1] for each in inner] == [64, 64, 128, 256, 512]
    assert network(x).equal(features)
    by_hand = network.layer1(network.maxpool(network.relu(network.bn1(network.conv1(x)))))
    torch.testing.assert_close(by_hand, inner[1], atol=1e-4, rtol=1e-4)
    named = dict(network.named_parameters())
    assert set(named.values()) == set(featurizer.parameters())
    assert "layer4.1.conv2.weight" in named
    with pytest.raises(dg.InputError, match="replacing its `layer4` would have no effect"):
        network.layer4 = torch.nn.Identity()
    with pytest.raises(dg.InputError, match="a hook on it"):
        network.register_forward_hook(print)
    featurizer.network = torch.nn.Identity()
    with pytest.raises(dg.InputError, match="replacing it would"):
        featurizer(x)


@pytest.mark.parametrize(
    ("trouble", "error", "message"),
    [
        ("cuda", dg.InputError, r"Troubled names a device .*\(algorithms.py, line \d+\).*CUDA GPU"),
        ("backpack", dg.InputError, "pip install backpack-for-pytorch"),
        ("key", dg.InputError, "hyperparameter `rho` .*algorithms.py.*Declare it in `space`"),
        ("attribute", dg.InputError, "hyperparameter `rho` .*algorithms.py"),
        ("its own bug", KeyError, "rho"),
    ],
)
def test_what_a_class_lacks_is_named(trouble, error, message):
    trainer = trainer_of(f'[hparams]\ntrouble = "{trouble}"', **keys("Troubled"))
    with pytest.raises(error, match=message):
        trainer.advance()


def test_planning_refuses_a_class_that_wants_more_views():
    with pytest.raises(dg.InputError, match=r"more views of each image \(x2\)"):
        plan_of(**keys("TwoViews"))
