import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from dgbench.registry import Registry
from dgbench.training.evaluation.sums import histogram_sums, subgroup_sums
from tests.helpers import plan_of, train_into


def score(name, sums):
    return Registry().load("metric", name)()({k: v[None].astype(float) for k, v in sums.items()})[0]


def made_up(seed, rows, classes, sharpness, share=None):
    random = np.random.default_rng(seed)
    y = random.integers(classes, size=rows) if share is None else 1 * (random.random(rows) < share)
    y[:classes] = range(classes)
    logits = torch.tensor(sharpness * (random.normal(size=(rows, classes)) + np.eye(classes)[y]))
    return histogram_sums(logits, y), logits.softmax(dim=1).numpy(), y


@pytest.mark.parametrize("sharpness", [0.02, 1, 5])
@pytest.mark.parametrize(("classes", "share"), [(2, 0.5), (2, 0.03), (5, None)])
def test_areas_are_scikit_learns(classes, share, sharpness):
    sums, p, y = made_up(0, 3000, classes, sharpness, share)
    p = p[:, 1] if classes == 2 else p
    assert score("auroc", sums) == pytest.approx(roc_auc_score(y, p, multi_class="ovr"), abs=0.002)
    assert score("auprc", sums) == pytest.approx(average_precision_score(y, p), abs=0.015)


@pytest.mark.parametrize("shift", [-300, 60, 300])
def test_a_shifted_target_whose_probabilities_round_to_one_keeps_its_ranking(shift):
    random = np.random.default_rng(0)
    y = random.integers(2, size=2000)
    margin = shift + 20 * (random.normal(size=2000) + 2 * y)
    sums = histogram_sums(torch.tensor(np.stack([0 * margin, margin], axis=1)), y)
    assert score("auroc", sums) == pytest.approx(roc_auc_score(y, margin), abs=0.002)


@given(st.integers(0, 999), st.integers(4, 200), st.floats(1e-4, 4))
def test_the_stated_error_bounds_the_true_one(seed, rows, sharpness):
    sums, p, y = made_up(seed, rows, 2, sharpness)
    assert (
        abs(score("auroc", sums) - roc_auc_score(y, p[:, 1])) <= score("auroc-error", sums) + 1e-9
    )


def test_calibration_error_and_worst_group_by_hand():
    chances = torch.tensor([[0.9, 0.1], [0.1, 0.9], [0.9, 0.1], [0.9, 0.1], [0.45, 0.55]])
    y = np.array([0, 1, 0, 1, 1])
    by_hand = 4 / 5 * abs(3 / 4 - 0.9) + 1 / 5 * abs(1 - 0.55)
    assert score("ece", histogram_sums(chances.log(), y)) == pytest.approx(by_hand, abs=1e-6)
    assert (
        score("worst-group", subgroup_sums(chances.log(), y, np.array([0, 0, 0, 1, 1]), 3)) == 0.5
    )


@pytest.mark.parametrize("metric", ["auroc", "auprc", "ece", "worst-group"])
def test_each_can_select(metric, dgbench, store):
    train_into(store, plan := plan_of(select_metric=metric))
    sums = store.runs.result(next(plan.runs()).id).by_split()
    sources = [sums[domain, "out"] for domain in ("east", "south", "west")]
    if metric == "worst-group":
        by_step = np.min([each["correct"] / each["examples"] for each in sources], axis=(0, 2))
    else:
        by_step = np.mean([Registry().load("metric", metric)()(each) for each in sources], axis=0)
    best = -by_step.min() if metric == "ece" else by_step.max()
    line = dgbench("table", "toy", "--rule-score", "--format", "csv").stdout.splitlines()[1]
    assert float(line.split(",")[-1]) == pytest.approx(best)


def test_a_sweep_without_histograms_says_how_to_get_them(dgbench, store):
    train_into(store, plan_of())
    assert "score_histograms=true" in dgbench("table", "toy", "--metric", "auroc", exits=2).stderr
