"""Noticing new values that are far from all that a model was trained on, as in other units."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

#: How many times the training range's width a value must lie beyond it: most of a column's
#: values, or any one. A skewed column has a few large values at every new site.
_FAR_FOR_MOST, _FAR_FOR_ANY = 2, 6
#: Fewer values say too little about what most of them are.
_FEWEST_VALUES = 5
#: An age in years lies less than one width below ages in days, but is many times smaller.
_TIMES_SMALLER = 10
#: For a column that reaches down to zero: how many times below its mean all new values must be.
_ALL_SMALLER = 30
#: Where only the mean is known, the range is taken as this many standard deviations around it.
_DEVIATIONS = 3


class Seen(NamedTuple):
    """One column's values in training."""

    low: float
    high: float
    mean: float
    described: str


def seen_in_training(saved: Mapping[str, Any]) -> list[Seen]:
    """By column, from a saved `scaling`, and its `ranges` if the model has them."""
    means, spreads = (np.ravel(saved["scaling"][k]).tolist() for k in ("offset", "scale"))
    if "ranges" not in saved:
        return list(map(_around, means, spreads))
    return [
        Seen(low, high, mean, f"{low:.6g} to {high:.6g}")
        for (low, high), mean in zip(saved["ranges"], means, strict=True)
    ]


def far_values(name: str, values: NDArray[Any], seen: Seen) -> Iterator[str]:
    """Says nothing of a column that was constant in training, since the model ignores it."""
    values = values[~np.isnan(values)].astype(np.float64)
    if len(values) and seen.high > seen.low and len(far := values[_is_far(values, seen)]):
        yield (
            f"{name} is far from what training saw ({seen.described}) in {len(far):,} of "
            f"{len(values):,} values, such as {np.sort(far)[len(far) // 2]:.6g}. Is it in other "
            "units, or is that a mark for a missing value? Those predictions cannot be trusted"
        )


def far_features(x: NDArray[Any], scaling: Mapping[str, Any]) -> list[str]:
    """For arrays, whose second axis has the features or channels. It names five at most."""
    seen = seen_in_training({"scaling": scaling})
    if x.ndim < 2 or x.shape[1] != len(seen) or x.dtype.kind not in "iuf":
        return []  # the model refuses these
    word = "feature" if x.ndim == 2 else "channel"
    found = (far_values(f"{word} {i}", x[:, i].ravel(), each) for i, each in enumerate(seen))
    return list(itertools.islice(itertools.chain.from_iterable(found), 5))


def _is_far(values: NDArray[np.float64], seen: Seen) -> NDArray[np.bool_]:
    beyond = np.maximum(values - seen.high, seen.low - values) / (seen.high - seen.low)
    if len(values) >= _FEWEST_VALUES and (beyond > _FAR_FOR_MOST).mean() >= 0.5:
        return beyond > _FAR_FOR_MOST
    # The mean of a column with both signs says nothing of its size.
    are_all_small = seen.mean > -seen.low and abs(values).max() < seen.mean / _ALL_SMALLER
    if are_all_small and len(np.unique(values)) >= _FEWEST_VALUES:
        return np.ones(len(values), bool)
    stays_off_zero = seen.low > seen.high / _TIMES_SMALLER
    return (beyond > _FAR_FOR_ANY) | (stays_off_zero & (values < seen.low / _TIMES_SMALLER))


def _around(mean: float, spread: float) -> Seen:
    if spread and math.isclose(spread**2, mean * (1 - mean), rel_tol=1e-2):
        return Seen(0, 1, mean, "0 to 1")  # a flag, whose rare value lies many deviations away
    reach = _DEVIATIONS * spread
    return Seen(mean - reach, mean + reach, mean, f"{mean:.4g} ± {spread:.4g}")
