"""Estimators in whole sweeps: splits, rules, ensembles, frozen features and exports."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm
import torch
from sklearn.linear_model import Ridge

import dgbench as dg
from tests.helpers import plan_of, train_into, write_sweep
from tests.own_files import VISITS, image_tree, sweep_keys, visits
from tests.test_docs import blocks
from tests.training import slopes

RULES = ["training-domain", "leave-one-domain-out", "training-cv", "oracle"]


def ensemble_of(base):
    return f"[algorithm.Ensemble]\nbase = '{base}'\nrefine = 'ensemble'\n"


def printed(dgbench, *arguments):
    return pd.read_csv(io.StringIO(dgbench(*arguments).stdout), keep_default_na=False)


def runs_of(plan, label):
    return [run for run in plan.runs() if run.algorithm.label == label]


@pytest.fixture(autouse=True)
def _visits():
    visits(120).to_csv("visits.csv", index=False)


def test_every_rule_gives_estimators_the_rows_that_a_network_gets(dgbench, store):
    tables = "[rule.training-cv]\nfolds = 2"
    keys = sweep_keys(VISITS, tables, algorithms=["ERM", "Linear"], rules=RULES, targets=["NA"])
    keys |= {"keep": ["predictions"], "steps": 2, "plugins": None}
    dgbench("sweep", "launch", write_sweep(**keys), "--workers", 1)
    plan, sweep = plan_of(**keys), dg.read_sweep("toy")
    pairs = list(zip(runs_of(plan, "ERM"), runs_of(plan, "Linear"), strict=True))
    assert len(pairs) == 1 + 2 + 2
    for network, linear in pairs:
        first, second = (store.runs.result(each.id) for each in (network, linear))
        assert first.splits == second.splits
        np.testing.assert_array_equal(first.sums["examples"][:, -1], second.sums["examples"][:, 0])
    first, second = (sweep.predictions(each.id) for each in pairs[0])
    assert first[["domain", "split", "example"]].equals(second[["domain", "split", "example"]])
    scores = printed(dgbench, "table", "toy", "--format", "csv").query("algorithm == 'Linear'")
    assert sorted(scores.rule) == sorted(RULES)
    target = second.query("domain == 'NA' and split == 'in'")
    assert list(scores.value) == pytest.approx([(target.label == target.prediction).mean()] * 4)


def test_the_pages_sweep_plans_and_its_estimators_pass_the_checks(dgbench):
    Path("own.py").write_text(blocks("docs/estimators.md", "python"))
    assert dgbench("plugin", "check", "own.py").stdout.endswith("18 passed, 0 failed, 0 skipped.\n")
    Path("page.toml").write_text("trials = 1\n" + blocks("docs/estimators.md", "toml"))
    assert len(dgbench.json("sweep", "plan", "page.toml")) == 3 * (1 + 4 * 10 + 1)


def test_a_wrapped_model_gets_an_ensemble_and_no_export(dgbench, store):
    Path("own.py").write_text(blocks("docs/estimators.md", "python"))
    keys = {"algorithms": ["QuadraticSVM", "Ensemble"], "plugins": ["own.py"]}
    keys = sweep_keys(VISITS, ensemble_of("QuadraticSVM"), targets=["NA"], candidates=2, **keys)
    train_into(store, plan := plan_of(**keys))
    *members, both = (dg.read_sweep("toy").predictions(run.id).p_ill for run in plan.runs())
    assert not np.allclose(*members)
    assert ((np.min(members, 0) - 1e-3 <= both) & (both <= np.max(members, 0) + 1e-3)).all()
    assert not any(np.allclose(both, each) for each in members)
    for row in keys["algorithms"]:
        assert "to_arrays" in dgbench("export", "toy", "--algorithm", row, exits=2).stderr
    assert not list(Path().glob("*.safetensors"))


@pytest.mark.parametrize("name", ["Constant", "Linear", "GradientBoosting", "RandomForest"])
def test_an_exported_model_predicts_what_its_run_did(dgbench, store, name):
    keys = {"algorithms": [name, "Ensemble"], "targets": ["NA"], "candidates": 2}
    few = {"GradientBoosting": "max_iter = 5", "RandomForest": "n_estimators = 3"}.get(name, "")
    plan = plan_of(**sweep_keys(VISITS, f"{ensemble_of(name)}[hparams]\n{few}", **keys))
    train_into(store, plan)
    for label in keys["algorithms"]:
        run = runs_of(plan, label)[0]
        dgbench("export", "toy", "--run", run.id, "--force")
        kept = dg.read_sweep("toy").predictions(run.id).query("domain == 'NA'")
        new = printed(dgbench, "predict", "toy.safetensors", "visits.csv").query("site == 'NA'")
        np.testing.assert_allclose(sorted(new.p_ill), sorted(kept.p_ill), atol=2e-3)


def test_a_final_model_is_fitted_on_every_domain(dgbench, store):
    keys = {"datasets": ["Slopes"], "targets": None, "plugins": [slopes.__file__]}
    train_into(store, plan_of(algorithms=["Constant", "Linear"], **keys))
    dgbench("export", "toy", "--final")
    data = slopes.Slopes(slopes.Slopes.Options(), Path())
    x, y = (np.concatenate([getattr(data.examples(d, 0), k) for d in data.domains]) for k in "xy")
    predictions = dg.load_model("toy.safetensors").predict(x)["prediction"]
    np.testing.assert_allclose(predictions, Ridge().fit(x, y).predict(x), atol=0.3)
    assert abs(np.mean(predictions - y)) < 0.1  # without the first or the last year it is 0.25


def test_a_model_with_a_cycle_is_refused_as_it_loads(dgbench, store):
    train_into(
        store,
        plan_of(
            **sweep_keys(
                VISITS, "[hparams]\nn_estimators = 2", algorithms=["RandomForest"], targets=["NA"]
            )
        ),
    )
    dgbench("export", "toy", "--target", "NA")
    with safetensors.safe_open("toy.safetensors", "pt") as file:
        metadata, arrays = file.metadata(), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    [children] = [array for name, array in arrays.items() if name.endswith("children")]
    children[0] = 0
    safetensors.torch.save_file(arrays, "damaged.safetensors", metadata)
    said = dgbench("predict", "damaged.safetensors", "visits.csv", exits=2).stderr
    assert "damaged.safetensors" in said
    assert "cycle" in said


def test_frozen_features_feed_an_estimator_and_image_files_do_not(dgbench, store):
    image_tree()
    torch.manual_seed(0)
    safetensors.torch.save_model(timm.create_model("test_resnet"), "w.safetensors")
    keys = sweep_keys(
        {"kind": "image-folder", "path": "photos", "size": 32},
        "[backbone_options]\nweights = 'w.safetensors'",
        algorithms=["Linear"],
        backbone="timm/test_resnet",
        targets=["night"],
        score_target="whole",
    )
    with pytest.raises(dg.InputError, match="frozen = true"):
        plan_of(**keys)
    train_into(store, plan := plan_of(**keys, frozen=True))
    dgbench("export", "toy")
    Path("w.safetensors").unlink()
    rows = printed(dgbench, "predict", "toy.safetensors", "photos/night")
    right = rows.p_red.where(rows.file.str.contains("/red/"), rows.p_blue)
    sums = store.runs.result(next(plan.runs()).id).by_split()
    recorded = sum(sums["night", part]["loss"].sum() for part in ("in", "out"))
    assert -np.log(right).sum() == pytest.approx(recorded, rel=1e-4)
    assert right.std() > 0


def test_arrays_of_any_shape_are_flattened(dgbench, store):
    generator = np.random.default_rng(0)
    x, domain = generator.normal(size=(90, 2, 3)).astype(np.float32), np.arange(90) % 3
    y = np.arange(90) % 2
    x[:, 1, 2] += 10 * y
    np.savez("signals.npz", x=x, y=y, domain=domain)
    arrays = {"kind": "arrays", "path": "signals.npz", "channels": "first"}
    train_into(store, plan_of(**sweep_keys(arrays, algorithms=["Linear"], targets=["0"])))
    dgbench("export", "toy")
    answers = dg.load_model("toy.safetensors").predict(x)["prediction"].astype(int)
    assert (answers == y).all()


def test_a_users_own_linear_keeps_its_name(dgbench, store):
    Path("own.py").write_text(
        "from dgbench_plugins.algorithms.erm import ERM\n\nclass Linear(ERM):\n    pass\n"
    )
    keys = sweep_keys(algorithms=["Linear", "Constant"], targets=["NA"], plugins=["own.py"])
    train_into(store, plan := plan_of(**keys))
    own, built_in = (store.runs.result(run.id) for run in plan.runs())
    assert (list(own.steps), list(built_in.steps)) == ([10, 20], [1])
    dgbench("export", "toy", "--algorithm", "Linear")
    assert (
        len(printed(dgbench, "predict", "toy.safetensors", "visits.csv", "--plugin", "own.py"))
        == 120
    )
