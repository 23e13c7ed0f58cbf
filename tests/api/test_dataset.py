from pathlib import Path

import numpy as np
import pytest

import dgbench as dg


def dataset_of(x, y, out=None):
    class Given(dg.Dataset):
        domains, classes, input_shape = ("a", "b"), ("no", "yes"), (1,)

        def examples(self, domain, trial):
            return dg.Examples(np.array(x), np.array(y), None if out is None else np.array(out))

    return Given(dg.Options(), Path())


def test_the_fingerprint_follows_values_labels_and_splits_but_not_dtypes():
    base = dataset_of([[1], [2]], [0, 1]).fingerprint(0)
    assert dataset_of([[1.0], [2.0]], [0.0, 1.0]).fingerprint(0) == base
    assert dataset_of([[1], [3]], [0, 1]).fingerprint(0) != base
    assert dataset_of([[1], [2]], [1, 0]).fingerprint(0) != base
    assert dataset_of([[1], [2]], [0, 1], [True, False]).fingerprint(0) != base


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        (([[1], [2]], [1, 2]), "from 0 to 1"),
        (([[1], [2]], [0, 0.5]), "whole numbers"),
        (([[1], [2]], [0, 1, 1]), "shape"),
        (([[1, 1], [2, 2]], [0, 1]), "shape"),
        (([[1]], [0]), "two examples"),
        (([[1], [np.nan]], [0, 1]), "NaN"),
        (([[1], [2]], [0, 1], [True, True]), "neither split empty"),
    ],
)
def test_unusable_examples_are_refused_with_the_domain_and_the_cause(arrays, cause):
    with pytest.raises(dg.InputError, match=f"domain 'a'.*{cause}"):
        dataset_of(*arrays).fingerprint(0)
