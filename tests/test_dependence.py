import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import stats

from dgbench.dependence import Dependence
from tests.helpers import TOYS

COUNTS = arrays(np.int64, array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 50))


@given(COUNTS.filter(np.any))
def test_entropies_agree_with_scipy_whatever_cells_are_empty(counts):
    found = Dependence.of(counts)
    assert found.entropy == pytest.approx(stats.entropy(counts.sum(axis=1)))
    joint, of_class = stats.entropy(counts.ravel()), stats.entropy(counts.sum(axis=0))
    assert found.entropy_given_class == pytest.approx(joint - of_class)
    assert found.ratio is None or 0 <= found.ratio <= 1


def test_the_best_guesses_are_worked_out_by_hand():
    found = Dependence.of([[5, 1], [2, 2]])
    assert (found.accuracy, found.accuracy_given_class) == (0.6, 0.7)


@pytest.mark.parametrize(
    ("counts", "said"),
    [
        ([[3, 7], [6, 14], [21, 49]], "are independent"),
        ([[51, 49], [49, 51]], "weakly dependent: the class carries 0.0289%"),
        ([[9, 0], [0, 9]], "are dependent: the class carries 100%"),
        ([[9, 1]], "one domain"),
    ],
)
def test_the_sentence_fits_the_counts(counts, said):
    assert said in Dependence.of(counts).meaning()


def test_describe_leaves_out_a_drawn_target_of_the_trial(dgbench):
    describe = ["data", "describe", "Drawn", "--plugin", TOYS, "--target", "drawn"]
    assert dgbench.json(*describe, "--trial", 1)["dependence"]["sources"] == ["north", "west"]
    everything = [*describe, "--target", "south", "--target", "west"]
    assert "no source" in dgbench(*everything, exits=2).stderr
