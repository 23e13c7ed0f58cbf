"""The intervals and figures, against values that are worked out in other ways."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics

from dgbench.registry import Registry
from dgbench.report.sites import figures, sampling
from dgbench.significance.new_site import prediction_interval
from dgbench.training.evaluation.sums import histogram_sums
from tests.report.sites import made_up
from tests.report.sites.simulation import Pool, Scenario


def metric(name):
    return Registry(only=["dgbench:metrics"]).load("metric", name)()


def answers(right, wrong):
    """Takes a count for each of two classes."""
    labels = np.repeat([0, 1, 0, 1], [*right, *wrong])
    return made_up.class_sums(labels, np.repeat([0, 1, 1, 0], [*right, *wrong]))


def stored(labels, logits):
    """With the histograms that training makes."""
    sums = histogram_sums(torch.from_numpy(logits), labels)
    counts = made_up.class_sums(labels, logits.argmax(axis=1), logits.shape[1])
    return counts | {name: values[None].astype(float) for name, values in sums.items()}


def classifier(rows, classes, seed=0):
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=rows)
    return labels, random.normal(size=(rows, classes)) + np.eye(classes)[labels] * [
        1 + c for c in range(classes)
    ]


@pytest.mark.parametrize("count", [4, 9, 300])
def test_without_sampling_noise_it_is_the_textbook_interval_of_a_normal_sample(count):
    scores = np.random.default_rng(0).normal(3, 2, count)
    spread = scores.std(ddof=1) * np.sqrt(1 + 1 / count)
    expected = stats.t.ppf([0.05, 0.5, 0.95], count - 1, scores.mean(), spread)
    assert prediction_interval(scores, np.zeros(count)) == pytest.approx(expected, abs=0.003)


def test_sites_that_agree_leave_only_the_noise_of_their_mean_and_of_the_measurement():
    scores, variances = np.ones(4), np.full(4, 0.04)
    assert prediction_interval(scores, variances) == pytest.approx([0.8355, 1, 1.1645], abs=1e-4)
    assert prediction_interval(scores, variances, 0.03).high == pytest.approx(1.329, abs=1e-3)
    assert prediction_interval(scores, 0 * variances) == (1, 1, 1)


@pytest.mark.parametrize("count", [4, 30])
def test_a_new_site_is_covered_nine_times_in_ten(count, monkeypatch):
    monkeypatch.setattr(sampling, "_MOST_DRAWS", 200)
    pool = Pool(Scenario("accuracy", made_up.accuracy_site, 0.3), 500)
    assert 85 < pool.coverage(count, 100) < 95
    assert 92 < pool.own_coverage() < 98


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.integers(0, 9)] * 3), min_size=4, max_size=6))
def test_intervals_stay_in_range_and_hold_their_scores(counts):
    sums = [answers((a + 1, b), (0, c)) for a, b, c in counts]
    sites = [sampling.estimate(metric("accuracy"), [each]) for each in sums]
    assert all(0 <= s.interval[0] <= s.score <= s.interval[1] <= 1 for s in sites)
    true, measured, _ = sampling.new_site(metric("accuracy"), sites, sums[0])
    assert 0 <= measured.low <= true.low < true.middle < true.high <= measured.high <= 1


def test_a_sites_accuracy_has_the_binomial_interval_however_many_trials_there_are():
    sums, exact = (
        answers((40, 41), (20, 22)),
        stats.binomtest(81, 123).proportion_ci(method="wilson"),
    )
    for models, further in [([sums], []), ([sums] * 3, [81 / 123] * 7)]:
        interval = sampling.estimate(metric("accuracy"), models, further).interval
        assert interval == pytest.approx(tuple(exact), abs=0.008)


def test_a_perfect_score_on_a_handful_of_rows_is_not_certain():
    labels = np.repeat([0, 1], [4, 200])
    sums = stored(labels, 3.0 * np.eye(2)[labels])
    # Four right answers of four leave a recall as low as 56%, by Jeffreys's interval.
    least = stats.beta.ppf(0.025, 4.5, 0.5)
    for name, low in {"worst-class": least, "balanced-accuracy": (1 + least) / 2}.items():
        assert sampling.estimate(metric(name), [sums]).interval == pytest.approx((low, 1), abs=0.03)
    low, high = sampling.estimate(metric("auroc"), [sums]).interval
    assert (0.5 < low < 0.7, high) == (True, 1)


def bootstrapped(score, *columns):
    random, rows = np.random.default_rng(0), len(columns[0])
    samples = random.integers(rows, size=(600, rows))
    return np.std([score(*(each[some] for each in columns)) for some in samples])


def _auroc(labels, margin):
    return (
        stats.rankdata(margin)[labels == 1].mean() / (labels == 0).sum()
        - (labels.sum() + 1) / 2 / (labels == 0).sum()
    )


def _f1(labels, margin):
    right = labels == (margin > 0)
    return np.mean([1 / (1 + (~right).sum() / 2 / right[labels == c].sum()) for c in (0, 1)])


@pytest.mark.parametrize(("name", "score"), [("auroc", _auroc), ("f1", _f1)])
def test_the_sums_give_the_spread_of_a_bootstrap_of_the_rows(name, score):
    labels, logits = classifier(500, 2)
    margin, estimate = (
        logits[:, 1] - logits[:, 0],
        sampling.estimate(metric(name), [stored(labels, logits)]),
    )
    assert estimate.score == pytest.approx(score(labels, margin), abs=1e-3)
    assert estimate.draws.std() == pytest.approx(bootstrapped(score, labels, margin), rel=0.12)


@pytest.mark.parametrize("shift", [0, 3])
@pytest.mark.parametrize(
    ("name", "score"),
    [
        ("rmse", lambda y, e: np.sqrt(np.mean(e**2))),
        ("mae", lambda y, e: abs(e).mean()),
        ("r2", lambda y, e: 1 - np.mean(e**2) / y.var()),
    ],
)
def test_a_regressions_sums_do_too(name, score, shift):
    signal, noise = np.random.default_rng(1).normal(size=(2, 1000))
    labels, predictions = 50 + signal + noise, 50 + signal + shift
    estimate = sampling.estimate(metric(name), [made_up.error_sums(labels, predictions)])
    expected = bootstrapped(score, labels, predictions - labels)
    assert estimate.draws.std() == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("name", ["accuracy", "balanced-accuracy", "f1", "auroc", "auprc"])
def test_class_shares_move_the_score_as_weighted_rows_would(name):
    labels, logits = classifier(400, 2)
    sources, site = stored(labels, logits), stored(np.repeat([0, 1], [90, 10]), logits[:100])
    answered, margin = logits.argmax(axis=1), logits[:, 1] - logits[:, 0]
    score = {
        "accuracy": lambda **w: metrics.accuracy_score(labels, answered, **w),
        "balanced-accuracy": lambda **w: metrics.balanced_accuracy_score(labels, answered, **w),
        "f1": lambda **w: metrics.f1_score(labels, answered, average="macro", **w),
        "auroc": lambda **w: metrics.roc_auc_score(labels, margin, **w),
        "auprc": lambda **w: metrics.average_precision_score(labels, margin, **w),
    }[name]
    weights = (np.array([0.9, 0.1]) / np.bincount(labels))[labels]
    found = figures.of_metric(metric(name), site, sources, 0)["from_class_shares"]
    assert found == pytest.approx(score(sample_weight=weights) - score(), abs=2e-3)


def test_many_classes_are_reweighted_too_and_move_no_metric_that_ignores_shares():
    labels, logits = classifier(400, 3)
    sources, site = stored(labels, logits), stored(np.repeat([0, 1, 2], [70, 23, 7]), logits[:100])
    weights = (np.array([70, 23, 7]) / np.bincount(labels))[labels]
    f1 = partial(metrics.f1_score, labels, logits.argmax(axis=1), average="macro")
    expected = {"f1": pytest.approx(f1(sample_weight=weights) - f1(), abs=0.03), "auroc": 0}
    for name, change in expected.items():
        assert figures.of_metric(metric(name), site, sources, 0)["from_class_shares"] == change


def test_a_class_that_the_sources_lack_cannot_be_reweighted():
    site, sources = answers((5, 5), (1, 1)), answers((9, 0), (1, 0))
    assert np.isnan(figures.of_metric(metric("accuracy"), site, sources, 0)["from_class_shares"])


@pytest.mark.parametrize("classes", [2, 3])
def test_calibration_is_read_from_the_histograms(classes):
    labels, logits = classifier(300, classes)
    sums, p = stored(labels, logits), special.softmax(logits, axis=1)
    expected = (p[:, 1], labels) if classes == 2 else (p.max(axis=1), p.argmax(axis=1) == labels)
    found = figures.of_classifier(sums)
    assert [found["predicted"], found["observed"]] == pytest.approx(np.mean(expected, 1), abs=2e-4)
    gaps = np.bincount((15 * expected[0]).astype(int), expected[0] - expected[1])
    assert found["ece"] == pytest.approx(abs(gaps).sum() / 300, abs=3e-3)
    for name in ("ece", "auprc"):
        estimate = sampling.estimate(metric(name), [sums])
        assert 0 < estimate.interval[0] <= estimate.score < estimate.interval[1] < 1


def test_errors_of_calibration_in_the_two_classes_do_not_cancel():
    # It is 81% sure of either class, and right 81% of the time, but all rows have one class.
    p = np.repeat([0.81, 0.19], [81, 19])
    sums = stored(np.ones(100, int), np.log([1 - p, p]).T)
    assert metric("ece")(sums)[0] == pytest.approx(0, abs=1e-6)
    assert figures.of_classifier(sums)["ece"] == pytest.approx(1 - p.mean(), abs=2e-3)


def test_perfect_sites_leave_room_for_a_perfect_new_one_and_for_a_worse():
    sums = answers((10, 10), (0, 0))
    sites = [sampling.estimate(metric("accuracy"), [sums])] * 5
    true, measured, _ = sampling.new_site(metric("accuracy"), sites, sums)
    assert measured.low < true.low < 0.99 < true.high == measured.high == 1
