"""A numeric label and an estimator, from planning to an exported model."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.linear_model import LinearRegression

import dgbench as dg
from dgbench.planning.tasks import supported_tasks
from dgbench.store import Store
from dgbench.training.data.label_scale import LabelScale
from dgbench.training.evaluation.sums import plain_sums
from dgbench_plugins.algorithms.groupdro import GroupDRO
from dgbench_plugins.algorithms.sma import SMA
from dgbench_plugins.metrics.regression import MAE, R2, RMSE
from tests.helpers import TOYS, finish, plan_of, train_into, trainer_of
from tests.training import slopes

SLOPES = {"datasets": ["Slopes"], "targets": ["2003"], "plugins": [slopes.__file__, str(TOYS)]}
ENSEMBLE = "[algorithm.Both]\nbase = '{}'\nrefine = 'ensemble'"


def examples(domain, **options):
    return slopes.Slopes(slopes.Slopes.Options(**options), Path()).examples(domain, 0)


def sums_of(predictions, labels):
    outputs = torch.tensor(predictions, dtype=torch.float32)[:, None]
    sums = plain_sums(outputs, np.array(labels, dtype=float), LabelScale(0, 1))
    return {name: each[None] for name, each in sums.items()}


@given(st.integers(0, 10**6), st.sampled_from([1e-6, 1, 1e9]), st.sampled_from([0, -30, 1e4]))
def test_metrics_agree_with_scikit_learn(seed, unit, offset):
    generator = np.random.default_rng(seed)
    labels = (generator.normal(size=20) + offset) * unit
    predictions = np.float32(labels + generator.normal(size=20) * unit).astype(float)
    halves = [sums_of(predictions[part], labels[part]) for part in np.split(np.arange(20), [7])]
    sums = {name: halves[0][name] + halves[1][name] for name in halves[0]}
    for ours, theirs in [
        (RMSE, metrics.root_mean_squared_error),
        (MAE, metrics.mean_absolute_error),
        (R2, metrics.r2_score),
    ]:
        assert ours()(sums)[0] == pytest.approx(theirs(labels, predictions), 1e-5, 1e-6 * unit)
    assert RMSE().constant_score(sums) == pytest.approx(labels.std(), 1e-6)


def test_r2_is_undefined_for_equal_labels():
    sums = sums_of([1, 2, 3], [0.1, 0.1, 0.1])
    assert np.isnan(R2()(sums)[0])
    assert not R2().applies_to(sums)


def test_labels_are_scaled_by_the_training_rows_alone():
    plain, scrambled = (
        trainer_of(f"[dataset.Slopes]\nscramble = {each}", sampler="full", **SLOPES)
        for each in ([], ["2003"])
    )
    y = plain.run_data.draw("any").y
    assert (y.mean().item(), y.std(correction=0).item()) == pytest.approx((0, 1), abs=1e-6)
    first, second = (finish(each).by_split() for each in (plain, scrambled))
    for split in [("2001", "out"), ("2004", "out")]:
        np.testing.assert_array_equal(first[split]["error"], second[split]["error"])


def test_the_labels_unit_changes_only_the_unit_of_the_scores():
    plain, other = (
        finish(trainer_of(f"[dataset.Slopes]\n{each}", **SLOPES)).by_split()["2003", "in"]
        for each in ("", "unit = 1e6\noffset = 5e7")
    )
    np.testing.assert_allclose(RMSE()(other), 1e6 * RMSE()(plain), 1e-3)
    np.testing.assert_allclose(other["loss"], plain["loss"], 1e-3)
    assert R2()(plain)[-1] > 0.8


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"algorithms": ["Plain"]}, "does not declare that it can do regression.*`tasks = "),
        ({"algorithms": ["Heir"]}, "does not declare"),
        ({"algorithms": ["CDANN"]}, "needs classes"),
        ({"algorithms": ["Saved"], "datasets": ["Blobs"], "targets": None}, "do classification"),
        ({"select_metric": "auroc"}, "auroc needs classes"),
        ({"select_metric": "rmse", "datasets": ["Blobs"], "targets": None}, "is for regression"),
        ({"datasets": ["Blobs", "Slopes"], "targets": None}, "no metric suits both"),
        ({"sampler": "class-balanced"}, "no classes to balance"),
        ({"probe": True}, "needs classes"),
        ({"algorithms": ["Saved"], "probe": True}, "no features to probe"),
    ],
)
def test_planning_refuses(keys, message):
    with pytest.raises(dg.InputError, match=message):
        plan_of(**SLOPES | keys)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("base = 'Saved'\naverage = 'SMA'", "no weights to average"),
        ("base = 'Saved'\nrefine = 'soup'", "needs a network's weights"),
        ("base = 'ERM'\nrefine = 'tent'", "needs classes"),
    ],
)
def test_planning_refuses_rows(row, message):
    with pytest.raises(dg.InputError, match=message):
        plan_of(f"[algorithm.Row]\n{row}", **SLOPES | {"algorithms": ["Row"]})


def test_a_subclass_with_no_code_of_its_own_inherits_regression():
    assert plan_of(**SLOPES | {"algorithms": ["Renamed"]}).select_metric == "rmse"


def test_an_estimators_runs_ignore_what_a_sweep_says_of_networks():
    keys = SLOPES | {"algorithms": ["Saved", "ERM"]}
    others = {"steps": 70, "sampler": "pooled", "optimizer": "sgd", "patience": 1}
    (first, erm), (second, other_erm) = (
        list(each.runs())
        for each in (plan_of(**keys), plan_of("[hparams]\nlr = 1", **keys | others))
    )
    assert first.id == second.id
    assert erm.id != other_erm.id
    assert first.spec.hparams == {"ridge": 0.0}


def test_an_estimator_is_fitted_on_the_rows_that_a_network_trains_on():
    network, estimator = (trainer_of(**SLOPES | {"algorithms": [a]}) for a in ("ERM", "Saved"))
    x, y = (np.concatenate([getattr(examples(d), k) for d in slopes.Slopes.domains]) for k in "xy")
    rows = np.concatenate(list(network.run_data.training.values()))
    scored = network.run_data.evaluated["2003", "in"]
    predictions = LinearRegression().fit(x[rows], y[rows]).predict(x[scored])
    sums = finish(estimator).by_split()["2003", "in"]
    assert MAE()(sums) == pytest.approx([metrics.mean_absolute_error(y[scored], predictions)], 1e-4)


@pytest.mark.parametrize("base", ["ERM", "Saved"])
def test_an_ensemble_is_the_mean_and_exports_in_the_labels_units(dgbench, store, base):
    tables = f"{ENSEMBLE.format(base)}\n[dataset.Slopes]\nunit = 100\noffset = 5000"
    plan = plan_of(tables, **SLOPES | {"algorithms": [base, "Both"], "candidates": 2})
    train_into(store, plan)
    *parents, both = plan.runs()

    def kept(run, step):
        own = store.kept.predictions(run.id, store.runs.result(run.id))
        return own.splits["2003", "in"], own.logits_at(step)["2003", "in"][:, 0]

    steps = store.runs.result(both.id).provenance["members"]
    split, predictions = kept(both, both.spec.steps)
    members = [kept(each, steps[each.id])[1] for each in parents]
    np.testing.assert_allclose(predictions, np.mean(members, axis=0), 1e-6)
    target = examples("2003", unit=100, offset=5000)
    np.testing.assert_array_equal(split.labels, target.y[split.positions])
    for run, expected in [(both, predictions), (parents[0], members[0])]:
        dgbench("export", "toy", "--run", run.id, "--force")
        model = dg.load_model("toy.safetensors", [slopes.__file__])
        frame = model.predict(target.x[split.positions])
        assert (model.task, list(frame)) == ("regression", ["row", "prediction"])
        np.testing.assert_allclose(frame["prediction"], expected, 1e-5)
    dataset = ["Slopes", "--set", "unit=100", "--set", "offset=5000", "--domain", "2003"]
    told = dgbench("predict", "toy.safetensors", *dataset, "--plugin", slopes.__file__).stderr
    rmse = metrics.root_mean_squared_error(target.y, model.predict(target.x)["prediction"])
    assert f"2003: rmse {rmse:.4g} on 50 examples" in told


def test_export_refuses_a_pickle_and_other_formats(dgbench, store):
    train_into(store, plan_of(**SLOPES | {"algorithms": ["LeastSquares"]}))
    assert "only as a pickle" in dgbench("export", "toy", exits=2).stderr
    refusal = dgbench("export", "toy", "--out", "model.ONNX", exits=2).stderr
    assert "only as safetensors" in refusal
    assert not list(Path().glob("model*"))


def test_a_regression_survives_a_pack(dgbench, store):
    train_into(store, plan_of(**SLOPES | {"algorithms": ["ERM", "Saved"], "hold_out": "later"}))
    dgbench("store", "pack", "toy", "--out", "toy.zip")
    dgbench("store", "merge", "toy.zip", "--store", Store("other").root)
    tables = [dgbench("table", "toy", "--format", "csv", *s) for s in ([], ["--store", "other"])]
    assert tables[0].stdout == tables[1].stdout
    assert ",rmse," in tables[0].stdout


def test_a_very_small_unit_changes_no_choice():
    """With a power of two, the standardised labels are the same to the bit."""
    tables = "[algorithm.Soup]\nbase = 'ERM'\nrefine = 'greedy-soup'\n[dataset.Slopes]\nunit = {!r}"
    keys = SLOPES | {"algorithms": ["ERM", "Saved", "Soup"], "candidates": 3, "patience": 1}
    found = []
    for unit in (1.0, 2.0**-50):
        train_into(Store(str(unit)), plan_of(tables.format(unit), **keys))
        chosen = dg.read_sweep("toy", store=str(unit)).selections
        found.append([*chosen["candidate"], *chosen["step"], *chosen["value"] / unit])
    assert found[1] == pytest.approx(found[0], rel=1e-9)


def test_labels_that_predictions_cannot_tell_apart_are_refused():
    with pytest.raises(dg.InputError, match="Subtract a constant"):
        plan_of("[dataset.Slopes]\noffset = 1.7e9", **SLOPES)


def test_a_mixin_that_needs_classes_is_not_covered_by_another_bases_declaration():
    class NeedsClasses(dg.Algorithm):
        def update(self, batch):
            self.minimize(F.cross_entropy(self(batch.x), batch.y))

    class Mixed(SMA, NeedsClasses):
        pass

    class Ported(SMA, GroupDRO):
        pass

    assert supported_tasks(Mixed) == ("classification",)
    assert supported_tasks(Ported) == ("classification", "regression")


def test_export_tells_a_small_score_and_forgives_rounding(dgbench, store):
    tables = ENSEMBLE.format("GradientBoosting") + "\n[dataset.Slopes]\nunit = {}"
    for unit in (1e-6, 1e6):
        train_into(store, plan_of(tables.format(unit), **SLOPES, algorithms=["Both"], candidates=2))
        [score] = dg.read_sweep("toy").scores["value"]
        said = dgbench("export", "toy", "--force").stderr
        assert f"on 2003 is {score:,.6g}." in said
        assert "it has the same score" in said
