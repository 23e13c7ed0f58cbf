"""A predicted difference is found as often as promised, by the test that tables use."""

import numpy as np
import pytest

from dgbench.significance.power import detectable_at_looks
from tests.design import simulation


@pytest.mark.parametrize("design", simulation.DESIGNS, ids=str)
def test_the_predicted_difference_is_found_80_percent_of_the_time(design):
    random, gain = np.random.default_rng(1), simulation.from_known_noise(*design)
    found = [simulation.is_found(random, gain, *design) for _ in range(1000)]
    assert np.mean(found) == pytest.approx(0.8, abs=0.035)


def test_a_pilots_prediction_is_centred_and_its_range_holds_the_truth():
    random, design = np.random.default_rng(1), ((6,), 1, False)
    truth = simulation.from_known_noise(*design)
    guess, low, high = np.array([simulation.from_a_pilot(random, 3, *design) for _ in range(600)]).T
    assert np.mean(guess > truth) == pytest.approx(0.5, abs=0.06)
    assert np.mean((low < truth) & (truth < high)) == pytest.approx(0.9, abs=0.035)


def test_very_many_trials_give_the_normal_tests_figure():
    found = detectable_at_looks(np.array([9.0, 16.0]), [10_000])
    assert found == pytest.approx((1.96 + 0.8416) * 5 / 100, rel=0.02)
