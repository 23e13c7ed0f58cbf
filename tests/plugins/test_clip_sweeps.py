"""Sweeps with a tiny CLIP: ZeroShot, WiSE-FT, and the other refinements of tuned runs."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import dgbench as dg
from dgbench.training.refining.parents import Parent
from dgbench.training.run_builder import RunBuilder
from tests import helpers
from tests.helpers import ACCELERATORS, assert_same_evaluations, code_blocks, finish, train_into
from tests.own_files import image_tree, sweep_keys
from tests.plugins import tiny_clip
from tests.refining.sweeps import logits_of, row, run_of

pytestmark = pytest.mark.xdist_group("transformers")

TARGET = ("night", "in")
PHOTOS = {"kind": "image-folder", "path": "photos", "size": 16}


@pytest.fixture(autouse=True)
def _files():
    image_tree()
    tiny_clip.write()


def keys(rows=None, listed=("ERM",), hparams="lr = 0.01", tables="", **others):
    rows = rows or {}
    tables += "".join(row(label, refine) for label, refine in rows.items())
    if (others := {"backbone": "clip/tiny"} | others)["backbone"] == "clip/tiny":
        tables += "[backbone_options]\nweights = 'tiny'\n"
    if hparams:
        tables += f"[hparams]\nbatch_size = 2\n{hparams}\n"
    usual = {"algorithms": [*listed, *rows], "targets": ["night"], "steps": 2, "eval_every": 2}
    return sweep_keys(PHOTOS, tables, **usual | {"keep": ["predictions"], "plugins": []} | others)


def plan_of(*arguments, **others):
    return helpers.plan_of(**keys(*arguments, **others))


def scored(store, run):
    return logits_of(store, run)[TARGET][-1]


def effective_weights(store, builder, run):
    """At the start and at the end, from the run's own layers, by name as without LoRA."""
    trainer = builder.trainer(run)

    def now():
        found = {}
        for name, layer in trainer.algorithm.backbone.named_modules():
            if ".lora" not in name:
                own = {*dict(layer.named_parameters(recurse=False)), "weight", "bias"}
                values = {f"{name}.{each}": getattr(layer, each, None) for each in own}
                found |= {k: v.detach().clone() for k, v in values.items() if torch.is_tensor(v)}
        return found

    start = now()
    kept = store.kept.weights(run.id, store.runs.result(run.id), run.spec.steps)
    trainer.algorithm.load_state_dict(safetensors.torch.load(kept), strict=False)
    return start, now()


@pytest.mark.parametrize("tune", ["all", "attention", "head", "lora"])
def test_wise_ft_is_zero_shot_at_0_and_its_base_at_1(store, tune):
    plan = plan_of(
        {"W": "wise-ft"}, ["ZeroShot", "ERM"], "lr = 0.01\nwise_alpha = [0, 1]", tune=tune
    )
    train_into(store, plan)
    zero_shot, erm = (scored(store, run_of(plan, label)) for label in ("ZeroShot", "ERM"))
    at = {run.spec.hparams["wise_alpha"]: scored(store, run) for run in plan.own_runs(["W"])}
    np.testing.assert_array_equal(at[0], zero_shot)
    np.testing.assert_array_equal(at[1], erm)
    assert np.abs(erm - zero_shot).max() > 0.01


def test_a_mixed_soup_is_linear_in_the_effective_weights_and_exports_alone(
    dgbench, store, monkeypatch
):
    hparams = "lr = [0.05, 0.2]\nwise_alpha = 0.3"
    plan = plan_of({"W": ["soup", "wise-ft"]}, [], hparams, tune="lora")
    train_into(store, plan)
    dgbench("export", "toy")
    builder, run = RunBuilder(plan, torch.device("cpu")), run_of(plan, "W")
    (start, one), (_, other) = (effective_weights(store, builder, each) for each in run.parents)
    data = builder.trainer(run.parents[0]).run_data
    shutil.rmtree("tiny")
    for package in ("open_clip", "peft"):
        monkeypatch.setitem(sys.modules, package, None)
    model = dg.load_model("toy.safetensors")
    weights = dict(model.network.named_parameters())
    assert weights.keys() == start.keys()
    for name, weight in weights.items():
        torch.testing.assert_close(weight, 0.7 * start[name] + 0.15 * (one[name] + other[name]))
    assert any("qkv.weight" in name and not weights[name].equal(start[name]) for name in weights)
    logits = model.logits(data.inputs(data.evaluated[TARGET]))
    np.testing.assert_allclose(logits, scored(store, run), atol=1e-5)


@pytest.mark.parametrize("tune", ["head", "lora"])
def test_the_other_refinements_take_a_row_with_its_own_recipe(dgbench, store, tune):
    recipe = f"backbone = 'clip/tiny'\ntune = '{tune}'\naugmentation = 'weak'\nsteps = 3\n"
    recipe += "backbone_options = { weights = 'tiny' }\n"
    chains = {"Base": None, "E": "ensemble", "S": "greedy-soup", "T": "tent", "P": "t3a"}
    tables = "".join(
        (row(label, refine) if refine else f"[algorithm.{label}]\nbase = 'ERM'\n") + recipe
        for label, refine in chains.items()
    )
    hparams = "lr = 0.01\ntent_steps = 2\ntent_lr_factor = 1\nt3a_supports = 0"
    plan = plan_of({}, chains, hparams, tables, backbone="mlp", eval_every=3)
    train_into(store, plan)
    base, *made = (scored(store, run_of(plan, label)) for label in chains)
    assert [np.array_equal(each, base) for each in made] == [True, True, False, False]
    assert np.isfinite(made).all()
    assert "it has the same score" in dgbench("export", "toy", "--algorithm", "E").stderr


def test_tent_adapts_a_zero_shot_run_although_that_has_no_learning_rate(store):
    tables = row("T", "tent", "ZeroShot") + "[hparams]\ntent_steps = 2\ntent_lr_factor = [0, 1]\n"
    train_into(store, plan := plan_of({}, ["ZeroShot", "T"], "", tables))
    zero_shot, still, adapted = (scored(store, run) for run in plan.runs())
    np.testing.assert_allclose(still, zero_shot, atol=1e-4)
    assert np.abs(adapted - zero_shot).max() > 1e-3


@pytest.mark.parametrize("device", ["cpu", *ACCELERATORS])
def test_it_resumes_in_bf16_and_its_initial_backbone_is_the_runs(store, device):
    settings = keys(precision="bf16", tune="attention") | {"device": device}
    resumed = finish(helpers.interrupted_at(1, **settings))
    assert_same_evaluations(resumed, finish(helpers.trainer_of(**settings)))
    plan = plan_of(backbone="mlp")
    builder, run = RunBuilder(plan, torch.device(device)), next(plan.runs())
    trainer = builder.trainer(run)
    initial = Parent(run, None, None, None, None).initial_backbone(builder, trainer.run_data.task)
    torch.testing.assert_close(initial.state_dict(), trainer.algorithm.backbone.state_dict())


def test_a_launch_tabulates_zero_shot_beside_frozen_features(dgbench):
    frozen = "[algorithm.Frozen]\nbase = 'ERM'\nfrozen = true\n"
    settings = keys({"WiSE-FT": "wise-ft"}, ["ZeroShot", "Frozen"], tables=frozen, candidates=2)
    dgbench("sweep", "launch", helpers.write_sweep(**settings), "--workers", 1)
    sweep = dg.read_sweep("toy")
    assert set(sweep.scores["algorithm"]) == {"ZeroShot", "Frozen", "WiSE-FT"}
    assert (sweep.runs["algorithm"] == "ZeroShot").sum() == 1
    assert "web" in dgbench("table", "toy").stdout
    for label in ("ZeroShot", "Frozen"):
        out = Path(f"{label}.safetensors")
        assert "same score" in dgbench("export", "toy", "--algorithm", label, "--out", out).stderr
        assert len(dg.load_model(out).predict("photos/night/red")) == 5
    assert "no training" in dgbench("export", "toy", "--algorithm", "ZeroShot", "--final").stderr
    assert dg.load_model("toy.safetensors").about["trained_on"] == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (keys(listed=["ZeroShot"], hparams="", backbone="mlp"), "ZeroShot .* starts at random"),
        (keys({"W": "wise-ft"}, backbone="mlp"), "wise-ft: .* starts at random"),
        (keys({"W": "wise-ft"}, frozen=True), "wise-ft: .* frozen = false"),
        (keys(listed=["W"], tables=row("W", "wise-ft", "ADRMX")), "replaces the layers"),
        (keys({"W": ["ensemble", "wise-ft"]}), "wise-ft needs one network"),
        (keys({"W": "wise-ft"}, hparams="wise_alpha = 1.5"), "wise_alpha"),
    ],
)
def test_planning_refuses_what_has_no_zero_shot_start(settings, message):
    with pytest.raises(dg.InputError, match=message):
        helpers.plan_of(**settings)


def test_planning_refuses_codes_as_names_unless_they_are_not_read():
    for domain in Path("photos").iterdir():
        for number, name in enumerate(["red", "blue"]):
            (domain / name).rename(domain / str(number))
    with pytest.raises(dg.InputError, match="0, 1 say nothing"):
        plan_of()
    assert len(list(plan_of(frozen=True).runs())) == 1


def test_the_pages_sweep_plans_and_its_backbone_is_right_without_training(dgbench, store):
    sweep, plugin = (code_blocks("docs/clip.md", k)[0] for k in ("toml", "python"))
    sweep = sweep.replace('"PACS"', '"mine"').replace("ViT-B-32.openai", "tiny")
    sweep += "[backbone_options]\nweights = 'tiny'\n" + sweep_keys(PHOTOS)["tables"]
    Path("page.toml").write_text(sweep)
    assert len(dgbench.json("sweep", "plan", "page.toml")) == 3 * 3 * (1 + 2 + 1)
    Path("colours.py").write_text(plugin)
    plan = plan_of({"W": "wise-ft"}, ["ZeroShot"], backbone="Colours", plugins=["colours.py"])
    train_into(store, plan)
    assert dg.read_sweep("toy").scores["value"].tolist() == [1, 1]
