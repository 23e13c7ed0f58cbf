import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgbench import InputError
from dgbench.training.data.splits import split_domain, split_fold

labels = st.lists(st.integers(0, 4), min_size=2, max_size=120).map(np.array)


@given(labels, st.booleans(), st.integers(0, 9))
def test_a_domain_is_cut_80_20_with_neither_part_empty(y, stratify, trial):
    inside, out = split_domain(y, "d", trial, stratify)
    assert sorted([*inside, *out]) == list(range(len(y)))
    assert len(out) == max(1, int(0.2 * len(y)))


@given(labels)
def test_a_stratified_split_gives_each_class_its_share_to_within_one(y):
    _, out = split_domain(y, "d", 0, stratify=True)
    shares = np.bincount(y, minlength=5) * len(out) / len(y)
    assert (abs(np.bincount(y[out], minlength=5) - shares) < 1).all()


def test_a_split_depends_on_the_trial_and_the_domain_and_not_on_labels():
    def out(domain="d", trial=0, y=np.arange(100) % 3):  # noqa: B008
        return list(split_domain(y, domain, trial, stratify=False)[1])

    assert out() == out(y=np.zeros(100, int))
    assert out() != out(trial=1)
    assert out() != out(domain="e")


@pytest.mark.parametrize("stratify", [False, True])
def test_rows_come_shuffled_so_that_no_evaluation_batch_is_all_one_class(stratify):
    y = np.repeat(np.arange(4), 100)
    assert all(len(set(y[rows[:20]])) == 4 for rows in split_domain(y, "d", 0, stratify))


def test_a_dataset_may_fix_its_split():
    mask = np.arange(10) >= 4
    inside, out = split_domain(np.zeros(10, int), "d", 3, stratify=True, fixed_out=mask)
    assert (sorted(inside), sorted(out)) == ([0, 1, 2, 3], [4, 5, 6, 7, 8, 9])


@given(labels.filter(lambda y: len(y) > 8), st.integers(2, 5), st.booleans())
def test_folds_partition_the_training_rows(y, folds, stratify):
    rows, _ = split_domain(y, "d", 0, stratify)
    parts = [split_fold(rows, y, (k, folds), stratify) for k in range(folds)]
    assert sorted(np.concatenate([fold for _, fold in parts])) == sorted(rows)
    assert all(sorted([*rest, *fold]) == sorted(rows) for rest, fold in parts)
    assert np.ptp([len(fold) for _, fold in parts]) <= 1


def test_more_folds_than_examples_are_refused():
    with pytest.raises(InputError, match="2 training examples cannot be cut into 3 folds"):
        split_fold(np.arange(2), np.zeros(2, int), (0, 3), stratify=False)
