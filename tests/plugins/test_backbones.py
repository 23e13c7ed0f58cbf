import hashlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from PIL import Image

import dgbench as dg
from dgbench.planning.backbones import choose_backbone
from dgbench.registry import Registry
from dgbench.training.data import frozen, images
from tests.helpers import (
    assert_same_evaluations,
    finish,
    interrupted_at,
    plan_of,
    train_into,
    trainer_of,
)
from tests.own_files import image_tree, sweep_keys

CPU = torch.device("cpu")


def built(name, shape=(3, 32, 32), **options):
    return choose_backbone(Registry(), name, {}, options).build(shape)


@pytest.fixture
def photos():
    """Keys of a sweep that fine-tunes a tiny ResNet from a local file."""
    image_tree()
    torch.manual_seed(0)
    network = timm.create_model("test_resnet")
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(layer.weight, 0.5, 1)
    safetensors.torch.save_model(network, "w.safetensors")

    def keys(options="", **more):
        return sweep_keys(
            {"kind": "image-folder", "path": "photos", "size": 32},
            f"[hparams]\nbatch_size = 3\n[backbone_options]\nweights = 'w.safetensors'\n{options}",
            **{"backbone": "timm/test_resnet", "steps": 4, "eval_every": 2} | more,
        )

    return keys


def test_the_mnist_network_has_domainbeds_size():
    convolutions = (1 * 64 + 64 * 128 + 2 * 128 * 128) * 9 + 64 + 3 * 128
    norms = 2 * (64 + 3 * 128)
    stages = built("mnist-cnn", (1, 28, 28)).stages
    assert sum(p.numel() for p in stages.parameters()) == convolutions + norms


@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_a_local_files_features_are_the_librarys_own(library):
    network = timm.create_model("resnet18") if library == "timm" else torchvision.models.resnet18()
    safetensors.torch.save_model(network, "w.safetensors")
    backbone, x = built(f"{library}/resnet18", weights="w.safetensors"), torch.randn(2, 3, 32, 32)
    network.fc = torch.nn.Identity()
    torch.testing.assert_close(backbone.eval().features(x), network.eval()(x), atol=1e-4, rtol=1e-4)
    assert (len(backbone.stages), backbone.feature_dim) == (6, 512)


@pytest.mark.parametrize(("saved", "asked"), [("resnet18", "resnet34"), ("resnet34", "resnet18")])
def test_another_networks_weights_are_refused(saved, asked):
    safetensors.torch.save_model(timm.create_model(saved), "w.safetensors")
    for library in ("timm", "torchvision"):
        with pytest.raises(dg.InputError, match=f"does not fit {asked}"):
            built(f"{library}/{asked}", weights="w.safetensors")


@pytest.mark.parametrize("adapts", [False, True])
def test_many_large_images_give_the_features_of_one_batch(adapts):
    backbone = built("timm/test_resnet", (3, 224, 224), pretrained=False).eval()
    for layer in backbone.modules():
        layer.training = adapts and isinstance(layer, torch.nn.BatchNorm2d)
    x = torch.randn(11, 3, 224, 224) * torch.arange(1, 12).view(-1, 1, 1, 1)
    with torch.inference_mode():
        torch.testing.assert_close(backbone.features(x), backbone.stages(x), atol=1e-4, rtol=1e-4)


def test_a_pickle_and_a_wrong_name_are_refused():
    torch.save({}, "w.pth")
    for library in ("timm", "torchvision"):
        with pytest.raises(dg.InputError, match="a pickle could run code"):
            built(f"{library}/resnet18", weights="w.pth")
        with pytest.raises(dg.InputError, match="Did you mean 'resnet18'"):
            built(f"{library}/resnett18", pretrained=False)


@pytest.mark.parametrize("algorithm", ["ERM", "MIRO", "LPFT", "MixStyle"])
@pytest.mark.parametrize("freeze_bn", [True, False])
def test_frozen_batch_norm_keeps_its_statistics_and_trains_its_scales(photos, algorithm, freeze_bn):
    keys = photos(f"freeze_bn = {str(freeze_bn).lower()}", algorithms=[algorithm])
    keys["tables"] += "\n[hparams.LPFT]\nlpft_probe_steps = 2" * (algorithm == "LPFT")
    trainer = trainer_of(**keys)
    norm = next(m for m in trainer.algorithm.backbone.modules() if hasattr(m, "running_mean"))
    mean, scale = norm.running_mean.clone(), norm.weight.detach().clone()
    finish(trainer)
    assert (norm.running_mean.equal(mean), norm.weight.equal(scale)) == (freeze_bn, False)
    assert trainer.spec.backbone.options["freeze_bn"] is freeze_bn


def test_an_augmented_run_resumes_exactly(photos):
    assert_same_evaluations(finish(interrupted_at(3, **photos())), finish(trainer_of(**photos())))


def test_evaluation_is_a_plain_resize_and_training_is_augmented():
    files = dg.Images(dg.image_files(image_tree())[:2], size=16)
    resized = np.asarray(Image.open(files.paths[1]).resize((16, 16), Image.BILINEAR)) / 255
    expected = (resized - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(images.load(files, CPU)[1].permute(1, 2, 0), expected, atol=1e-5)
    first, again, other = (images.load(files, CPU, seed) for seed in (1, 1, 2))
    assert first.equal(again)
    assert not first.equal(other)


def test_features_are_computed_once_and_follow_the_content(photos, monkeypatch):
    computed, extract = [], frozen.extract
    monkeypatch.setattr(frozen, "extract", lambda *a: computed.append(len(a[1])) or extract(*a))
    first = finish(trainer_of(**photos(frozen=True)))
    assert_same_evaluations(finish(trainer_of(**photos(frozen=True))), first)
    assert computed == [10, 10, 10]
    Image.new("RGB", (9, 9)).save(Path("photos/day/red/1.png"))
    trainer_of(**photos(frozen=True))
    assert len(computed) == 4
    safetensors.torch.save_model(timm.create_model("test_resnet"), "w.safetensors")
    trainer_of(**photos(frozen=True))
    assert len(computed) == 7


@pytest.mark.parametrize("is_frozen", [True, False])
def test_a_table_says_whose_weights_were_used(photos, is_frozen, dgbench, store):
    train_into(store, plan_of(**photos(frozen=is_frozen, trials=1, targets=["day"])))
    table = dgbench("table", "toy").stdout
    checksum = hashlib.sha256(Path("w.safetensors").read_bytes()).hexdigest()
    assert f"weights from a local file with checksum {checksum[:12]}" in table


def test_random_features_are_refused(photos):
    with pytest.raises(dg.InputError, match="mnist-cnn is not pretrained"):
        plan_of(**photos(frozen=True, backbone="mnist-cnn"))
