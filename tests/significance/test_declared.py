"""The test of a declared comparison, against figures worked out by hand and with scipy.stats."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dgbench.report.paired import compare
from dgbench.significance.looks import shares
from tests.significance.simulation import GAIN, simulate

PAIR = ("Mine", "ERM")
#: Trials × targets. The targets' means are 2 and 5, and their variances 1 and 4.
GAINS = np.array([[1.0, 3.0], [2.0, 7.0], [3.0, 5.0]])


def declared(gains, rows=0, more=0, **keywords):
    base = 50 + np.arange(np.size(gains)).reshape(np.shape(gains)) ** 2
    scores = {"ERM": base, "Mine": base + gains} | {f"row {i}": base + i for i in range(rows)}
    pairs = [PAIR, *(("Mine", f"row {i}") for i in range(more))]
    return compare(scores, "ERM", declared=pairs, **keywords)


def test_strata_get_welchs_test():
    found = declared(GAINS).declared[PAIR]
    error, freedom = math.sqrt((1 + 4) / 3) / 2, 2 * (1 + 4) ** 2 / (1 + 16)
    assert (found.mean, found.freedom) == pytest.approx((3.5, freedom))
    assert (found.low, found.high) == pytest.approx(stats.t.interval(0.95, freedom, 3.5, error))
    # The mean of two strata is half the difference between one and minus the other.
    assert found.p == pytest.approx(stats.ttest_ind(GAINS[:, 0], -GAINS[:, 1], equal_var=False)[1])


def test_other_rows_cost_it_nothing_and_keep_their_own_test():
    gains = [1.0, 1.3, 1.6]
    crowded = declared(gains, rows=12)
    assert crowded.declared[PAIR].p == pytest.approx(stats.ttest_1samp(gains, 0).pvalue)
    assert crowded.differences["Mine"] == crowded.declared[PAIR]
    assert "ERM" not in crowded.unbeaten


def test_pairs_that_were_not_declared_get_no_strata():
    scores = {"ERM": np.zeros((3, 2)), "Mine": GAINS, "Other": GAINS[::-1] * [1, 2]}
    together = compare({label: each.mean(axis=1) for label, each in scores.items()}, "ERM")
    found = compare(scores, "ERM", declared=[PAIR])
    assert found.differences["Other"] == together.differences["Other"]


def test_declared_comparisons_share_their_error_rate_and_many_lose_their_strata():
    alone = declared(GAINS).declared[PAIR]
    assert declared(GAINS, rows=4, more=4).declared[PAIR].p == pytest.approx(5 * alone.p)
    together = stats.ttest_1samp(GAINS.mean(axis=1), 0).pvalue
    assert declared(GAINS, rows=5, more=5).declared[PAIR].p == pytest.approx(6 * together)


def test_a_pair_that_names_the_baseline_first_is_turned_round():
    found = compare({"ERM": np.zeros((3, 2)), "Mine": GAINS}, "ERM", declared=[("ERM", "Mine")])
    assert found.declared["ERM", "Mine"].high == -found.differences["Mine"].low < 0
    assert found.unbeaten == {"Mine"}


def test_each_look_gets_its_share_of_the_error_rate():
    assert shares([3, 6, 12]) == {3: 1 / 16, 6: 3 / 16, 12: 12 / 16}
    gains = np.array([1.0, 2.0, 0.5, 1.5, 1.2, 0.9])
    for trials, share in [(3, 1 / 16), (6, 3 / 16)]:
        found = declared(gains[:trials], looks=[3, 6, 12]).declared[PAIR]
        p = min(1, stats.ttest_1samp(gains[:trials], 0).pvalue / share)
        assert (found.trials, found.p) == (trials, pytest.approx(p))


def test_there_is_no_test_between_looks():
    gains = [1.0, 1.01, 1.02, 1.03, 1.04]
    early = declared(gains, looks=[6])
    assert math.isnan(early.declared[PAIR].p)
    assert not early.differences["Mine"].is_real
    assert declared(gains, looks=[3, 6]).declared[PAIR].trials == 3
    assert math.isnan(declared([math.nan, *gains], looks=[3, 6]).declared[PAIR].p)


def test_a_decision_stands_at_later_looks():
    found = declared([1.0, 1.01, 1.02, -9, 9, 0], looks=[3, 6]).declared[PAIR]
    assert (found.is_real, found.trials) == (True, 3)


@given(st.integers(0, 2**32 - 1), st.integers(3, 8), st.integers(1, 5), st.floats(-3, 3))
def test_the_interval_excludes_zero_exactly_when_the_difference_is_real(seed, trials, strata, gain):
    gains = np.random.default_rng(seed).normal(gain, 1, (trials, strata)).round()
    found = declared(gains, looks=sorted({3, trials})).declared[PAIR]
    assert found.is_real == (not found.low <= 0 <= found.high)
    assert found.mean == pytest.approx(gains[: found.trials].mean())


def test_a_gain_of_two_points_is_found_at_six_trials():
    assert simulate([6], gain=GAIN, tables=1000).found >= 0.9


@pytest.mark.parametrize(
    ("noise", "looks", "limit"),
    [("normal", [6], 0.055), ("unequal", [3, 6], 0.055), ("crashes in one row", [6], 0.08)],
)
def test_false_claims_are_rare(noise, looks, limit):
    assert 0.02 < simulate(looks, noise, tables=4000).any_claim <= limit
