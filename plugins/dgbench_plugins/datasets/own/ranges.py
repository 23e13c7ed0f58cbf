"""Noticing new values that are far from all that a model was trained on, as in other units."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

#: How many times the training range's width a value must lie beyond it: most of a column's
#: values, or any one. A skewed column has a few large values at every new site.
_FAR_FOR_MOST, _FAR_FOR_ANY = 3, 10
#: Fewer rows say too little about what most values are.
_FEWEST_ROWS = 5
#: Where only the mean is known, the range is taken as this many standard deviations around it.
_DEVIATIONS = 3


class Seen(NamedTuple):
    """One column's values in training."""

    low: float
    high: float
    described: str


def seen_in_training(saved: Mapping[str, Any]) -> list[Seen]:
    """By column, from a saved `scaling`, and its `ranges` if the model has them."""
    if "ranges" in saved:
        return [Seen(low, high, f"{low:.4g} to {high:.4g}") for low, high in saved["ranges"]]
    means, spreads = (np.ravel(saved["scaling"][k]).tolist() for k in ("offset", "scale"))
    return list(map(_around, means, spreads))


def _around(mean: float, spread: float) -> Seen:
    if spread and math.isclose(spread**2, mean * (1 - mean), rel_tol=1e-2):
        return Seen(0, 1, "0 to 1")  # a flag, whose rare value lies many deviations away
    reach = _DEVIATIONS * spread
    return Seen(mean - reach, mean + reach, f"{mean:.4g} ± {spread:.4g}")


def far_values(name: str, values: NDArray[Any], seen: Seen) -> Iterator[str]:
    """Says nothing of a column that was constant in training, since the model ignores it."""
    values = values[~np.isnan(values)].astype(np.float64)
    if not len(values) or not (width := seen.high - seen.low) > 0:
        return
    beyond = np.maximum(values - seen.high, seen.low - values) / width
    # An age in years is no farther below ages in days than they are wide, but is much smaller.
    small = seen.low / max(5, seen.high / seen.low) if seen.low > 0 else -math.inf
    is_far = (beyond > _FAR_FOR_MOST) | (values < small)
    if len(values) < _FEWEST_ROWS or is_far.mean() < 0.5:
        is_far = (beyond > _FAR_FOR_ANY) | (values < small / 2)
    if is_far.any():
        example = np.sort(values[is_far])[is_far.sum() // 2]
        yield (
            f"{name} is far outside what training saw ({seen.described}) in {is_far.sum():,} of "
            f"{len(values):,} values, such as {example:.6g}. Is it in other units, or is that a "
            "mark for a missing value? These predictions cannot be trusted"
        )


def far_features(x: NDArray[Any], scaling: Mapping[str, Any]) -> Sequence[str]:
    """For arrays, whose second axis has the features or channels. It names five at most."""
    seen = seen_in_training({"scaling": scaling})
    if x.ndim < 2 or x.shape[1] != len(seen) or x.dtype.kind not in "iuf":
        return []  # the model refuses these
    word = "feature" if x.ndim == 2 else "channel"
    found = (far_values(f"{word} {i}", x[:, i].ravel(), each) for i, each in enumerate(seen))
    return [text for each in found for text in each][:5]
