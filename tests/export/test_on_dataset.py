"""`predict` on a registered dataset."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dgbench as dg
from tests.helpers import TOYS, plan_of, train_into
from tests.own_files import image_tree, sweep_keys
from tests.toys import Blobs

SMALL = "[dataset.Small]\nkind = 'Blobs'\nsizes = [20, 21, 22, 23]"


@pytest.fixture
def predict(dgbench):
    return lambda *words, **keys: dgbench(
        "predict", "toy.safetensors", "--plugin", TOYS, *words, **keys
    )


def test_it_repeats_the_runs_own_predictions(store, dgbench, predict):
    train_into(store, plan_of(SMALL, datasets=["Small"], trials=2, score_target="whole"))
    sweep = dg.read_sweep("toy")
    chosen, model = sweep.selections.iloc[1], dg.load_model(sweep.export(trial=1))
    kept = sweep.predictions(chosen["run"]).query("domain == 'north'").sort_values("example")
    said = predict("blobs", "--domain", "NORTH", "--set", "sizes=[20,21,22,23]")
    frame = pd.read_csv(io.StringIO(said.stdout))
    assert list(frame) == list(kept.drop(columns="split"))
    for column in ("example", "label", "prediction"):
        assert list(frame[column]) == list(kept[column])
    np.testing.assert_allclose(frame["p_dog"], kept["p_dog"], atol=1e-6)
    assert said.stderr == f"north: {chosen['value']:.1%} of 20 examples right\n"
    assert predict("Small", "--sweep", "toy", "--domain", "north").stdout == said.stdout
    other_trial = predict("Small", "--sweep", "toy", "--domain", "north", "--trial", 0)
    assert other_trial.stdout != said.stdout
    with pytest.warns(UserWarning, match="trained on domains called east, south, west"):
        every = model.predict_dataset(Blobs, sizes=[20, 21, 22, 23])
    assert len(every) == 86
    pd.testing.assert_frame_equal(every[:20], frame, check_dtype=False)

    for words, cause in {
        ("Blobz",): "Did you mean 'Blobs'",
        ("new.csv",): "new.csv does not exist",
        ("Blobs", "--domain", "nort"): "--domain: unknown domain 'nort'",
        ("Squares",): "takes examples that are numbers of shape (2,)",
        ("table",): "give that file as the input",
        ("toy.toml", "--domain", "north"): "is not a registered dataset",
    }.items():
        assert cause in predict(*words, exits=2).stderr
    Path("Blobs").mkdir()  # a folder of its name is meant, unless a domain is
    predict("Blobs", exits=2)
    predict("Blobs", "--domain", "north")


def test_image_files_are_read_as_the_model_reads_them(store, predict):
    photos = {"kind": "image-folder", "path": str(image_tree()), "size": 16}
    train_into(store, plan_of(**sweep_keys(photos, targets=["day"], backbone="mlp", steps=2)))
    model = dg.load_model(dg.read_sweep("toy").export())
    said = predict("image-folder", "--set", "path=photos", "--set", "size=32", "--domain", "day")
    frame = pd.read_csv(io.StringIO(said.stdout))
    assert list(frame["example"][[0, 9]]) == ["day/blue/0.png", "day/red/4.png"]
    np.testing.assert_allclose(frame["p_red"], model.predict("photos/day")["p_red"], atol=1e-6)
