import numpy as np
import pytest
import torch

import dgbench as dg
from dgbench.training.run_builder import RunBuilder
from tests.helpers import train_into
from tests.refining.sweeps import TOYS, logits_of, plan_of, run_of

TARGET = ("north", "in")


@pytest.mark.parametrize(
    ("refine", "hparams", "trains", "is_plain"),
    [
        ("ensemble", "width = [4, 6]", True, False),
        (["Prior", "ensemble"], "width = [4, 6]\nstrength = 30", False, False),
        ("Mean", "width = 4\nlr = [0.01, 0.1]", False, True),
    ],
)
def test_an_exported_model_predicts_what_was_scored(
    dgbench, store, refine, hparams, trains, is_plain
):
    plan = plan_of({"R": refine, "C": "Centred"}, f"[hparams]\n{hparams}", candidates=1)
    train_into(store, plan)
    said = dgbench("export", "toy").stderr
    assert "Not considered, as they adapt while predicting: C." in said
    assert ("Training 2 runs of ERM" in said) == trains
    assert "it has the same score" in said
    model, run = dg.load_model("toy.safetensors", [TOYS]), run_of(plan, "R")
    data = RunBuilder(plan, torch.device("cpu")).trainer(run.parents[0]).run_data
    logits = model.logits(data.inputs(data.evaluated[TARGET]))
    np.testing.assert_allclose(logits, logits_of(store, run)[TARGET][0], atol=1e-5)
    assert isinstance(model.network, dg.Backbone) == is_plain


def test_final_refines_runs_on_every_domain_and_what_cannot_be_saved_is_refused(dgbench, store):
    plan = plan_of({"E": "ensemble", "C": "Centred", "B": "ByHeart"}, candidates=2)
    train_into(store, plan)
    for arguments in (["--algorithm", "C"], ["--run", run_of(plan, "C").id]):
        assert "no fixed model to export" in dgbench("export", "toy", *arguments, exits=2).stderr
    assert "in `build`" in dgbench("export", "toy", "--algorithm", "B", exits=2).stderr
    dgbench("export", "toy", "--algorithm", "E", "--final")
    model = dg.load_model("toy.safetensors", [TOYS])
    assert model.about["trained_on"] == ["north", "east", "south", "west"]
    assert len(model.network.models) == 2
    again = dgbench("run", "--sweep", "toy", "--id", run_of(plan, "C").id).stdout
    recorded = dg.read_sweep("toy").scores.set_index("algorithm")["value"]["C"]
    assert f"on north is {recorded:.4f}" in again
