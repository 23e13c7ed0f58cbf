"""The statistics, against scipy.stats, textbook figures and simulation."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dgbench.significance import paired
from dgbench.significance.paired import compare
from tests.helpers import ROOT
from tests.report.simulation import simulate

# Student's data on two sleeping draughts (1908).
SLEEP = {
    "a": [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0],
    "b": [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4],
}


def test_two_algorithms_get_students_own_result():
    comparison = compare(SLEEP, "a")
    found = comparison.differences["b"]
    assert (found.mean, found.low, found.high) == pytest.approx((1.58, 0.7001, 2.4599), abs=1e-4)
    assert found.p == pytest.approx(0.002833, abs=1e-6)
    assert comparison.unbeaten == {"b"}
    assert compare(SLEEP, "a", higher_is_better=False).unbeaten == {"a"}


def test_the_correction_counts_an_algorithm_that_has_a_hole():
    # Two pairs hold the baseline, and share 4 of the 5 points.
    comparison = compare(SLEEP | {"c": [9] * 9 + [math.nan]}, "a")
    test = stats.ttest_rel(SLEEP["b"], SLEEP["a"])
    found = comparison.differences["b"]
    assert found.p == pytest.approx(2.5 * test.pvalue)
    assert (found.low, found.high) == pytest.approx(test.confidence_interval(0.98))
    assert (comparison.incomplete, comparison.unbeaten) == (("c",), {"b"})


def test_a_baseline_with_a_hole_leaves_the_others_compared():
    comparison = compare(SLEEP | {"c": [math.nan] * 10}, "c")
    assert (comparison.differences, comparison.unbeaten) == ({}, {"b"})


@given(st.integers(2, 60), st.booleans())
def test_the_pairs_share_exactly_the_whole_error_rate(size, has_baseline):
    with_baseline, other = paired.corrections(size, has_baseline)
    assert (size - 1) / with_baseline + math.comb(size - 1, 2) / other == pytest.approx(1)


@pytest.mark.parametrize("trials", [1, 2])
def test_too_few_trials_claim_nothing(trials):
    comparison = compare({"a": [0, 0.001][:trials], "b": [9, 9][:trials]}, "a")
    assert not comparison.unbeaten
    assert not comparison.differences["b"].is_real
    assert math.isnan(comparison.deviation())


@pytest.mark.parametrize(("trials", "p"), [(3, 1 / 4), (5, 1 / 16), (6, 1 / 32)])
def test_a_difference_that_never_varies_gets_a_sign_test(trials, p):
    base = np.linspace(0.1, 0.7, trials)  # adding to these rounds differently each time
    comparison = compare({"a": base, "b": base + 0.1}, "a")
    found = comparison.differences["b"]
    assert found.p == p
    assert found.low == pytest.approx(0.1 if p < 0.05 else -math.inf)
    assert ("a" in comparison.unbeaten) == (p > 0.05)


def test_scores_that_differ_by_rounding_are_equal():
    comparison = compare({"a": [0.3] * 12, "b": [0.1 + 0.2] * 12}, "a")
    assert (comparison.differences["b"].p, comparison.unbeaten) == (1, {"a", "b"})


@st.composite
def tables(draw):
    trials, size = draw(st.integers(3, 9)), draw(st.integers(2, 6))
    noise = st.lists(st.integers(0, 3), min_size=trials, max_size=trials)
    return {str(i): (draw(st.integers(0, 30)) + np.array(draw(noise))) / 100 for i in range(size)}


@given(tables(), st.booleans())
def test_intervals_marks_and_bold_never_disagree(scores, higher):
    comparison = compare(scores, "0", higher)
    assert next(iter(comparison.means)) in comparison.unbeaten
    for label, found in comparison.differences.items():
        assert found.is_real == (found.low > 0 or found.high < 0)
        if found.is_real:
            assert ("0" if comparison.is_gain(found) else label) not in comparison.unbeaten


@given(tables())
def test_direction_units_order_and_a_trials_luck_change_no_claim(scores):
    luck = np.arange(len(scores["0"]))
    other = {label: luck - 100 * scores[label] for label in reversed(scores)}
    first, second = compare(scores, "0"), compare(other, "0", higher_is_better=False)
    assert first.unbeaten == second.unbeaten
    for label, found in first.differences.items():
        assert second.differences[label].p == pytest.approx(found.p)


@pytest.mark.parametrize(("effect", "trials"), [(0.2, 199), (0.5, 34), (0.8, 15), (1, 10)])
def test_trials_needed_are_those_of_the_power_tables(effect, trials):
    assert paired.trials_needed(3 * effect, 3) == trials


def test_trials_needed_have_bounds():
    assert (paired.trials_needed(100, 1), paired.trials_needed(1e-6, 1)) == (3, None)


@pytest.mark.parametrize("trials", [3, 10])
def test_a_detectable_difference_is_detected_four_times_in_five(trials):
    gaps = np.random.default_rng(0).normal(paired.detectable(2, trials, 10), 2, (20_000, trials))
    p = stats.ttest_1samp(gaps, 0, axis=1).pvalue
    assert np.mean(10 * p < 0.05) == pytest.approx(0.8, abs=0.01)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=6))
def test_mean_ranks_are_scipys(means):
    expected = stats.rankdata(means, axis=0).mean(axis=1)
    assert paired.mean_ranks(means, higher_is_better=False) == pytest.approx(expected)
    assert paired.mean_ranks(means) == pytest.approx(len(means) + 1 - expected)


def test_the_probability_of_improvement_counts_a_tie_as_half():
    scores, baseline = [[3, 3], [2, 1]], [[1, 1], [2, 5]]
    assert paired.probability_of_improvement(scores, baseline) == 2.5 / 4
    assert paired.probability_of_improvement(scores, baseline, False) == 1.5 / 4


def published(trials):
    lines = (ROOT / "docs/statistics.md").read_text(encoding="utf-8").splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    return next(row[2:] for row in rows if row[:2] == ["normal", str(trials)])


@pytest.mark.parametrize("trials", [3, 10])
def test_ten_equal_algorithms_seldom_get_a_false_claim(trials):
    rates = simulate(trials)
    assert max(rates.any_mark, rates.any_not_bold) <= 0.055
    assert published(trials)[:2] == [f"{rates.any_mark:.1%}", f"{rates.any_not_bold:.1%}"]


def test_a_true_difference_of_two_deviations_is_found_at_ten_trials():
    found = simulate(10, gain=2).found
    assert found >= 0.9
    assert published(10)[2] == f"{found:.1%}"
