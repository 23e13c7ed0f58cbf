import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dgbench as dg

quantiles = st.floats(0, 1, exclude_max=True)


def test_quantiles_map_to_the_values_worked_out_by_hand():
    assert dg.Uniform(2, 10, default=3).at(0.25) == 4.0
    assert dg.LogUniform(1e-4, 1, default=1).at(0.25) == 1e-3
    assert dg.LogUniform(1, 100, default=1).at(0.25) == 3.16228
    assert [dg.Choice("abc", default="a").at(q) for q in (0.33, 0.34, 0.99)] == ["a", "b", "c"]


def test_whole_numbers_are_equally_likely_with_both_ends_included():
    space = dg.Uniform(1, 3, default=1, integer=True)
    assert [space.at((i + 0.5) / 6) for i in range(6)] == [1, 1, 2, 2, 3, 3]


@given(st.floats(1e-9, 1e6), st.floats(1.0000001, 1e6), quantiles)
def test_draws_stay_in_range(low, ratio, quantile):
    for kind in (dg.Uniform, dg.LogUniform):
        assert low <= kind(low, low * ratio, default=low).at(quantile) <= low * ratio


@given(st.integers(1, 1000), st.integers(1, 10**6), quantiles)
def test_integer_draws_are_plain_ints_in_range(low, width, quantile):
    value = dg.LogUniform(low, low + width, default=low, integer=True).at(quantile)
    assert type(value) is int
    assert low <= value <= low + width


def test_a_range_with_a_whole_default_still_takes_fractions():
    assert dg.LogUniform(0.1, 100, default=10).accept(0.5) == 0.5
    assert dg.Choice([0.1, 1], default=1).accept(0.5) == 0.5


@pytest.mark.parametrize("value", [True, "1", math.nan, math.inf, [1], 1.5, 0, 10**400])
def test_a_count_refuses_anything_else(value):
    with pytest.raises(dg.InputError):
        dg.Fixed(4, minimum=1).accept(value)
