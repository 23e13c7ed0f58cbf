import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm
import torch

import dgbench as dg
from dgbench import load_model
from tests.helpers import TOYS, plan_of, train_into, trainer_of
from tests.own_files import VISITS, image_tree, sweep_keys, visits

MODEL = Path("toy.safetensors")


def scores_of(dgbench, *flags):
    text = dgbench("table", "toy", "--format", "csv", *flags).stdout
    return pd.read_csv(io.StringIO(text), keep_default_na=False)


def predicted(dgbench, source, *flags):
    text = dgbench("predict", MODEL, source, *flags).stdout
    return pd.read_csv(io.StringIO(text), keep_default_na=False)


@pytest.fixture
def clinic(store):
    visits().to_csv("visits.csv", index=False)
    train_into(store, plan_of(**sweep_keys(candidates=3, trials=2, score_target="whole")))


def test_a_model_gives_its_recorded_score_in_a_new_process(clinic, dgbench):
    said = dgbench("export", "toy", "--target", "NA", "--trial", 1)
    assert "it has the same score" in said.stderr
    visits().query("site == 'NA'").to_csv("new.csv", sep=";", decimal=",")
    Path("visits.csv").unlink()
    program = (
        "import dgbench; rows = dgbench.load_model('toy.safetensors').predict('new.csv');"
        "print((rows.prediction == rows.diagnosis).mean())"
    )
    score = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout
    recorded = scores_of(dgbench).query("target == 'NA' and trial == 1").value.item()
    assert float(score) == recorded > 0.6


def test_predictions_come_with_their_rows_and_warnings(clinic, dgbench):
    dgbench("export", "toy", "--target", "Oslo")
    frame = visits()[:4].assign(site="=cmd()", smoker=["YES", "no", "pipe", "no"])
    frame.rename(columns=str.upper).to_csv("new.csv", index=False)
    said = dgbench("predict", MODEL, "new.csv", "--out", "p.csv").stderr
    assert said == "Warning: smoker has values that the model ignores: 'pipe'\n"
    rows = pd.read_csv("p.csv")
    assert list(rows) == ["SITE", "DIAGNOSIS", "prediction", "p_healthy", "p_ill"]
    assert rows.SITE[0] == "'=cmd()"
    np.testing.assert_allclose(rows.p_healthy + rows.p_ill, 1)
    with pytest.warns(UserWarning, match="pipe"):
        in_memory = load_model(MODEL).predict(frame.set_axis(list("abcd")))
    np.testing.assert_allclose(in_memory.p_ill[list("abcd")], rows.p_ill)
    assert "--force" in dgbench("predict", MODEL, "new.csv", "--out", "p.csv", exits=2).stderr
    frame.drop(columns="age").to_csv("new.csv")
    assert "unknown column 'age'" in dgbench("predict", MODEL, "new.csv", exits=2).stderr
    frame.assign(age="old").to_csv("new.csv")
    assert "age is 'old' on line 2" in dgbench("predict", MODEL, "new.csv", exits=2).stderr


def test_new_rows_are_read_as_the_training_file_was(dgbench, store):
    frame = visits().drop(columns="blood pressure")
    frame = frame.assign(cost=frame.cost.map("{:,.0f}".format).str.replace(",", "."))
    frame.assign(smoker=frame.smoker.replace("yes", "Yes.")).to_csv("visits.csv", index=False)
    train_into(store, plan_of(**sweep_keys(VISITS | {"decimal": ","}, targets=["NA"])))
    dgbench("export", "toy")
    Path("new.csv").write_text("age,cost,smoker\n50,8.500,yes\n,,\n50,8500,Yes.")
    assert "decimal = " in dgbench("predict", MODEL, "new.csv", exits=2).stderr
    rows = predicted(dgbench, "new.csv", "--set", "decimal=,")
    assert rows.line.tolist() == [2, 4]
    assert rows.p_ill[0] == pytest.approx(rows.p_ill[1], abs=1e-6)


def test_final_takes_the_best_setting_on_held_out_domains_and_trains_on_all(dgbench, store):
    visits().to_csv("visits.csv", index=False)
    train_into(store, plan_of(**sweep_keys(VISITS, "[hparams]\nlr = [1e-7, 1e-3, 3e-7]", trials=2)))
    means = scores_of(dgbench, "--by", "lr").groupby("hparam_value").value.mean()
    said = dgbench("export", "toy", "--final", "--out", "models/final").stderr
    assert f"{means.max():.4f}. It was chosen for that figure" in said
    about = load_model("models/final").about
    assert about["hparams"]["lr"] == means.idxmax() == 1e-3
    assert about["trained_on"] == ["NA", "Oslo", "Zürich"]


def test_what_cannot_be_chosen_is_refused(clinic, dgbench, store):
    assert "--target, or add --final" in dgbench("export", "toy", exits=2).stderr
    assert "oracle" in dgbench("export", "toy", "--final", "--rule", "oracle", exits=2).stderr
    MODEL.write_text("precious")
    assert "--force" in dgbench("export", "toy", "--final", exits=2).stderr
    assert "not a complete safetensors" in dgbench("predict", MODEL, "visits.csv", exits=2).stderr
    store.sweeps.save(plan_of(**sweep_keys(candidates=4, trials=2)))
    assert "lacks 6 runs" in dgbench("export", "toy", "--final", "--force", exits=2).stderr
    visits()[1:].to_csv("visits.csv", index=False)
    said = dgbench("export", "toy", "--final", "--force", "--candidates", 3, exits=2).stderr
    assert "differ from those that were planned" in said
    assert MODEL.read_text() == "precious"


@pytest.mark.parametrize(
    "algorithm", ["ERM", "Plain", "SMA", "ERMPlusPlus", "MTL", "ADRMX", "JTT", "SagNet", "DANN"]
)
def test_the_model_is_the_one_that_was_scored(algorithm, dgbench, store):
    tables = {"SMA": "sma_start_iter = 2", "ERMPlusPlus": "linear_steps = 1\naverage_from = 2"}
    keys = {"tables": f"[hparams]\n{tables.get(algorithm, '')}", "algorithms": [algorithm]}
    train_into(store, plan := plan_of(**keys))
    dgbench("export", "toy")
    model, data = load_model(MODEL), trainer_of(**keys).run_data  # with no plugin file
    rows = data.evaluated["north", "in"]
    chances = model.predict(data.inputs(rows).numpy()).filter(like="p_").to_numpy()
    result = store.runs.result(next(plan.runs()).id)
    recorded = result.by_split()["north", "in"]["loss"][result.steps.index(model.about["step"])]
    loss = -np.log(chances[np.arange(len(rows)), data.labels[rows]]).sum()
    assert loss == pytest.approx(recorded.sum(), rel=1e-5)


def test_a_method_with_its_own_forward_needs_its_plugin_and_must_reload(dgbench, store):
    Path("own.py").write_text(
        "import torch, dgbench as dg\n"
        "class Sound(dg.Algorithm):\n"
        "    scale = 1\n"
        "    def forward(self, x): return self.backbone(-x) * self.scale\n"
        "    def loss(self, b): return torch.nn.functional.cross_entropy(self(b.x), b.y)\n"
        "class Forgetful(Sound):\n"
        "    def update(self, b): self.scale += 1; super().update(b)\n"
    )
    train_into(store, plan_of(algorithms=["Sound", "Forgetful"], plugins=[str(TOYS), "own.py"]))
    assert "register_buffer" in dgbench("export", "toy", "--algorithm", "Forgetful", exits=2).stderr
    dgbench("export", "toy", "--algorithm", "Sound")
    with pytest.raises(dg.InputError, match="needs the algorithm Sound"):
        load_model(MODEL)
    np.savez("new.npz", x=np.zeros((3, 2)))
    assert predicted(dgbench, "new.npz", "--plugin", "own.py").row.tolist() == [1, 2, 3]


@pytest.mark.parametrize("frozen", [False, True])
def test_an_image_model_needs_no_weights_file_and_reads_a_folder(frozen, dgbench, store):
    image_tree()
    torch.manual_seed(0)
    safetensors.torch.save_model(timm.create_model("test_resnet"), "w.safetensors")
    keys = sweep_keys(
        {"kind": "image-folder", "path": "photos", "size": 32},
        "[backbone_options]\nweights = 'w.safetensors'\n[hparams]\nbatch_size = 4",
        backbone="timm/test_resnet",
        frozen=frozen,
        targets=["night"],
        score_target="whole",
        steps=3,
    )
    train_into(store, plan := plan_of(**keys))
    dgbench("export", "toy")
    Path("w.safetensors").unlink()
    rows = predicted(dgbench, "photos/night")
    is_red = rows.file.str.contains("/red/")
    sums = store.runs.result(next(plan.runs()).id).by_split()
    recorded = sum(sums["night", part]["loss"].sum() for part in ("in", "out"))
    assert -np.log(rows.p_red.where(is_red, rows.p_blue)).sum() == pytest.approx(recorded, rel=1e-4)
    assert len(predicted(dgbench, "photos/day/red/0.png")) == 1
    assert ("FROZEN" in dgbench("table", "toy").stdout) == frozen
