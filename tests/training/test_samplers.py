import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgbench.training.data.samplers import SAMPLERS

# Six examples in one domain, and two, of one class, in the other.
LABELS = [np.array([0, 1, 0, 0, 1, 0]), np.array([2, 2])]
JOINTS = {
    "pooled": [[4 / 8, 2 / 8, 0], [0, 0, 2 / 8]],
    "full": [[4 / 8, 2 / 8, 0], [0, 0, 2 / 8]],
    "per-domain": [[4 / 12, 2 / 12, 0], [0, 0, 1 / 2]],
    "class-balanced": [[1 / 4, 1 / 4, 0], [0, 0, 1 / 2]],
}
domains = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=9), min_size=1, max_size=4)


@pytest.mark.parametrize("name", SAMPLERS)
def test_the_joint_is_the_one_worked_out_by_hand_and_the_one_drawn(name):
    sampler = SAMPLERS[name](LABELS, 3, 50)
    np.testing.assert_allclose(sampler.joint(), JOINTS[name])
    positions = np.concatenate([sampler.draw(7, number) for number in range(400)])
    drawn = np.zeros((2, 3))
    np.add.at(drawn, ((positions >= 6).astype(int), np.concatenate(LABELS)[positions]), 1)
    np.testing.assert_allclose(drawn / drawn.sum(), JOINTS[name], atol=0.01)
    assert set(positions) == set(range(8))


@pytest.mark.parametrize("name", SAMPLERS)
@given(domains, st.integers(1, 40), st.integers(0, 50))
def test_batches_are_full_and_grouped_however_small_the_domains(name, labels, batch_size, number):
    sampler = SAMPLERS[name](list(map(np.array, labels)), 3, batch_size)
    owners = np.repeat(range(len(labels)), list(map(len, labels)))
    positions = sampler.draw(1, number)
    drawn = owners[positions]
    assert list(drawn) == sorted(drawn) == list(sampler.domain_of(positions))
    if name == "pooled":
        assert len(drawn) == batch_size
    elif name == "full":
        assert list(positions) == list(range(len(owners)))
    else:
        assert list(np.bincount(drawn)) == [batch_size] * len(labels)


@given(st.integers(1, 20))
def test_pooled_batches_walk_through_whole_epochs(batch_size):
    sampler = SAMPLERS["pooled"](LABELS, 3, batch_size)
    positions = np.concatenate([sampler.draw(3, number) for number in range(8)])
    assert list(np.bincount(positions)) == [batch_size] * 8
