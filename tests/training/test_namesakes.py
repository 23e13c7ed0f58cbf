"""Plugins keep working if their attributes are named like those of regression or tables."""

from pathlib import Path

import pytest

import dgbench as dg
from tests.helpers import TOYS, assert_same_evaluations, finish, plan_of, train_into, trainer_of
from tests.training import namesakes

PLUGINS = [str(TOYS), namesakes.__file__]


@pytest.mark.parametrize("name", ["Holder", "Declarer"])
def test_an_algorithm_trains_as_erm_does(name):
    own = finish(trainer_of(algorithms=[name], plugins=PLUGINS))
    assert_same_evaluations(own, finish(trainer_of()))


def test_a_dataset_is_trained_on_exported_and_predicted(dgbench, store):
    train_into(store, plan_of(datasets=["Sentiment"], plugins=PLUGINS))
    dgbench("export", "toy", "--out", "model.safetensors")
    frame = dg.load_model("model.safetensors").predict_dataset(namesakes.Sentiment, "north")
    assert set(frame["prediction"]) <= set(namesakes.Sentiment.classes)
    assert len(frame) > 0


def test_a_backbone_keeps_the_name_hf():
    Path("hf.py").write_text("from dgbench_plugins.backbones import mlp\nclass HF(mlp.MLP): ...\n")
    [run] = plan_of(backbone="hf", plugins=[str(TOYS), "hf.py"]).runs()
    assert run.spec.backbone.name == "HF"
