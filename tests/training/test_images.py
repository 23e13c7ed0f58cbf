"""The batched augmentation against torchvision's, and the two ways from a file to a batch."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision.transforms.functional as TF
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import ks_2samp
from torchvision.transforms import ColorJitter, RandomResizedCrop

import dgbench as dg
from dgbench.checks.devices import META, as_on_a_gpu
from dgbench.errors import MachineError
from dgbench.training.data import augmentation
from dgbench.training.data.augmentation import Draws
from dgbench.training.data.images import Loader, PixelCache
from tests.helpers import assert_same_evaluations, finish, interrupted_at, plan_of, trainer_of
from tests.own_files import image_tree, sweep_keys

CPU = torch.device("cpu")
JITTERS = [TF.adjust_brightness, TF.adjust_contrast, TF.adjust_saturation, TF.adjust_hue]


def photos(**keys):
    dataset = {"kind": "image-folder", "path": "photos", "size": 16}
    keys = {"backbone": "mlp", "steps": 5, "eval_every": 2} | keys
    return sweep_keys(dataset, "[hparams]\nbatch_size = 3", **keys)


@given(st.integers(0, 999), st.sampled_from([6, 66]))
def test_the_colours_are_torchvisions_at_the_same_draws(seed, side):
    pixels = np.random.default_rng(seed).integers(256, size=(6, side, side, 3), dtype=np.uint8)
    pixels[:, 0] = pixels[:, 0, :, :1]  # grey, which has no hue
    draws = Draws.of(seed, 6)
    ours = augmentation.augmented(torch.from_numpy(pixels), draws, None)
    for i, x in enumerate(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255):
        for kind in draws.order[i]:
            x = JITTERS[kind](x, draws.amounts[i, kind])
        x = TF.rgb_to_grayscale(x, 3) if draws.greys[i] else x
        expected = TF.normalize(x, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        torch.testing.assert_close(ours[i], expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("size", [(227, 227), (300, 500), (90, 400)])
def test_crops_have_torchvisions_distribution(size):
    torch.manual_seed(0)
    image = torch.empty(0, *size)
    theirs = [RandomResizedCrop.get_params(image, (0.7, 1), (3 / 4, 4 / 3)) for _ in range(1500)]
    ours = (Draws.of(0, 6000).boxes(np.tile(size, (6000, 1))) * np.tile(size, 2)).round()
    assert min(ks_2samp(ours, np.array(theirs), method="asymp").pvalue) > 0.01


def test_the_other_draws_have_torchvisions_distribution():
    torch.manual_seed(0)
    jitter, draws = ColorJitter(0.3, 0.3, 0.3, 0.3), Draws.of(0, 20_000)
    ranges = jitter.brightness, jitter.contrast, jitter.saturation, jitter.hue
    theirs = [jitter.get_params(*ranges)[1:] for _ in range(1500)]
    assert min(ks_2samp(draws.amounts, np.array(theirs)).pvalue) > 0.01
    shares = np.unique(draws.order, axis=0, return_counts=True)[1] / 20_000
    np.testing.assert_allclose(shares, np.full(24, 1 / 24), atol=0.005)
    np.testing.assert_allclose([draws.flips.mean(), draws.greys.mean()], [0.5, 0.1], atol=0.01)


@pytest.mark.parametrize("crop", [augmentation.crop_each, augmentation.crop_at_once])
def test_both_ways_of_cropping_are_torchvisions(crop):
    x = torch.randint(256, (2, 3, 20, 20), dtype=torch.uint8)
    boxes = np.array([[2, 0, 17, 19], [0, 3, 20, 16]])
    expected = [TF.resized_crop(x[i].float(), *boxes[i].tolist(), [20, 20]) for i in (0, 1)]
    expected = torch.stack([expected[0], TF.hflip(expected[1])])
    cropped = crop(x, boxes, np.array([False, True]))
    torch.testing.assert_close(cropped.float(), expected, atol=1.01, rtol=0)


def test_augmenting_on_a_gpu_reads_nothing_back():
    draws, pixels = Draws.of(0, 9), torch.empty((9, 8, 8, 3), dtype=torch.uint8, device=META)
    with as_on_a_gpu():
        x = augmentation.augmented(pixels, draws, draws.boxes(np.full((9, 2), 8)))
    assert (x.device, x.shape, x.dtype) == (META, (9, 3, 8, 8), torch.float32)


def test_the_cache_changes_no_evaluation_and_crops_the_same_places(monkeypatch):
    monkeypatch.setattr("dgbench.training.data.images._CHUNK_BYTES", 2 * 3 * 32**2)
    for i, (height, width) in enumerate([(64, 64), (50, 90), (90, 50), (32, 32), (70, 64)]):
        ramps = np.meshgrid(np.linspace(0, 255, width), np.linspace(0, 255, height))
        Image.fromarray(np.dstack([*ramps, 0 * ramps[0] + 40 * i]).astype("u1")).save(f"{i}.png")
    images, rows = dg.Images(dg.image_files(Path()), size=32), np.array([4, 0, 1, 2, 3, 1])
    cached = Loader(images, CPU, PixelCache([images[:3], images[3:]], is_threaded=False))
    exact = Loader(images, CPU, None)
    assert cached.load(rows).equal(exact.load(rows))
    assert (cached.load(rows, 7) - exact.load(rows, 7)).abs().mean() < 0.05
    assert (cached.load(rows, 7) - exact.load(rows, 8)).abs().mean() > 0.5
    assert not cached.load(rows, 7)[2].equal(cached.load(rows, 7)[5])


@pytest.mark.parametrize("image_cache", [True, False])
def test_resuming_and_working_ahead_change_nothing(image_cache, monkeypatch):
    image_tree()
    monkeypatch.setattr("dgbench.training.evaluation.evaluate.BATCH_SIZE", 3)
    plain = finish(trainer_of(**photos(image_cache=image_cache)))
    assert_same_evaluations(finish(interrupted_at(3, **photos(image_cache=image_cache))), plain)
    ahead = trainer_of(**photos(image_cache=image_cache))
    ahead.run_data._data.loader.works_ahead = True
    assert_same_evaluations(finish(ahead), plain)


def test_the_cache_enters_the_id_and_is_off_for_large_data(monkeypatch):
    image_tree()
    default, exact = (next(plan_of(**photos(image_cache=on)).runs()) for on in (None, False))
    assert default.spec.image_cache
    assert default.id != exact.id
    monkeypatch.setattr(
        "dgbench.planning.training_config.MAX_DEFAULT_CACHE_BYTES", 30 * 3 * 16**2 - 1
    )
    assert next(plan_of(**photos()).runs()).id == exact.id
    assert next(plan_of(image_cache=True).runs()).id == next(plan_of().runs()).id


def test_a_cache_that_cannot_be_written_is_the_machines_fault(monkeypatch):
    image_tree()
    Path("taken").touch()
    monkeypatch.setenv("DGBENCH_CACHE", "taken")
    with pytest.raises(MachineError, match="image_cache = false"):
        trainer_of(**photos())
