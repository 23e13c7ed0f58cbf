"""A run trains on the images that were planned, whatever happens to the files and the cache."""

import resource
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dgbench as dg
from dgbench.api.dataset import Dataset
from dgbench.training.data import images
from dgbench.training.run_builder import RunBuilder
from tests.helpers import TOYS, assert_same_evaluations, finish, plan_of, train_into, trainer_of
from tests.own_files import image_tree
from tests.test_cache import zero_payloads
from tests.training.test_images import CPU, photos

FILE = Path("photos/day/red/1.png")
MEANS = """
from torch import nn
import dgbench as dg

class Means(dg.Backbone):
    @classmethod
    def is_pretrained(cls, options):
        return True

    def build(self):
        self.feature_dim, self.head = 3, nn.Linear(3, self.n_classes)
        self.stages = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
"""
MODES = {
    "files": {"image_cache": False},
    "pixels": {"image_cache": True},
    "features": {"frozen": True, "backbone": "Means", "plugins": [str(TOYS), "means.py"]},
}


@pytest.fixture(autouse=True)
def _files():
    image_tree()
    Path("means.py").write_text(MEANS)


@contextmanager
def restoring(file):
    content = file.read_bytes()
    yield
    file.write_bytes(content)


def edit():
    Image.new("RGB", (24, 20), "green").save(FILE)


def trained(plan):
    builder = RunBuilder(plan, CPU)
    builder.sees_all_code = True  # as in a worker, or a plugin's frozen features are not cached
    return finish(builder.trainer(next(plan.runs())))


def test_an_image_that_is_edited_during_training_fails_the_run():
    trainer = trainer_of(**photos(image_cache=False))
    trainer.advance()
    edit()
    with pytest.raises(dg.InputError, match=f"{FILE} has changed"):
        finish(trainer)


@pytest.mark.parametrize("mode", MODES)
def test_an_edit_just_after_the_fingerprint_is_neither_used_nor_cached(mode, monkeypatch):
    plan, fingerprint = plan_of(**photos(**MODES[mode])), Dataset.fingerprint
    with restoring(FILE), monkeypatch.context() as patch:
        patch.setattr(Dataset, "fingerprint", lambda *given: (fingerprint(*given), edit())[0])
        with pytest.raises(dg.InputError, match=f"{FILE} has changed"):
            trained(plan)
    restored = trained(plan)
    monkeypatch.setenv("DGBENCH_CACHE", "empty")
    assert_same_evaluations(restored, trained(plan))


@pytest.mark.parametrize("mode", ["pixels", "features"])
def test_an_edit_while_the_cache_is_filled_is_not_stored(mode, monkeypatch):
    plan, decoded = plan_of(**photos(**MODES[mode])), images._decoded
    with restoring(FILE), monkeypatch.context() as patch:
        patch.setattr(images, "_decoded", lambda *given: (edit(), decoded(*given))[1])
        with pytest.raises(dg.InputError, match=f"{FILE} has changed"):
            trained(plan)
    assert not list(Path("cache").rglob(f"{mode}/*.npy"))


def test_an_edit_before_the_worker_starts_is_named():
    plan = plan_of(**photos())
    while FILE.stat().st_ctime <= max(f.stat().st_ctime for f in Path().glob("photos/n*/*/*")):
        edit()  # until the file system's clock has moved
    with pytest.raises(dg.InputError, match=f"differ from those that were planned.*{FILE}"):
        trained(plan)


@pytest.mark.parametrize(
    ("mode", "kind"), [("features", "features"), ("pixels", "pixels"), ("files", "images")]
)
def test_a_zeroed_cache_changes_no_result_and_no_id(mode, kind):
    first = trained(plan_of(**photos(**MODES[mode])))
    zero_payloads(kind)
    second = trained(plan_of(**photos(**MODES[mode])))
    assert_same_evaluations(second, first)
    assert second.spec == first.spec


def test_the_pixel_cache_keeps_no_file_open():
    pieces = []
    for i in range(60):
        Image.new("RGB", (2, 2), (i, 0, 0)).save(f"{i}.png")
        pieces.append(dg.Images([f"{i}.png"], size=2))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with FILE.open() as first_free:
        resource.setrlimit(resource.RLIMIT_NOFILE, (first_free.fileno() + 30, limits[1]))
    try:
        pixels, _ = images.PixelCache(pieces, is_threaded=False).take(np.arange(60))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert pixels[:, 0, 0, 0].tolist() == list(range(60))


@pytest.mark.parametrize("augment", [True, False])
def test_a_table_speaks_of_crops_only_if_there_are_any(augment, dgbench, store):
    overrides = [f"dataset.mine.augment={str(augment).lower()}"]
    plan = plan_of(**photos(targets=["day"]), overrides=overrides)
    train_into(store, plan)
    table = dgbench("table", "toy").stdout
    assert "cached images" in table
    assert ("crops" in table) == plan.datasets[0].crops == augment
