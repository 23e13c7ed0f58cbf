"""Finding columns that make scores misleading: ids, and columns that reveal label or domain."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import dgbench as dg
from dgbench_plugins.datasets.own.words import key

#: A column is reported if it alone reaches this balanced accuracy on held-out rows.
SUSPICIOUS_ACCURACY = 0.95
_SAMPLE_ROWS, _MIN_ROWS, _MAX_BINS = 20_000, 20, 1000


def suspects(
    x: NDArray[np.float32],
    columns: Sequence[str],
    is_categorical: Sequence[bool],
    answers: Mapping[str, NDArray[Any]],
) -> Iterator[dg.Finding]:
    """`answers` has each row's label and domain, or −1 where that is not known."""
    if len(x) < _MIN_ROWS:
        return
    rows = np.random.RandomState(0).permutation(len(x))[:_SAMPLE_ROWS]
    sample = list(zip(columns, is_categorical, np.ascontiguousarray(x[rows].T), strict=True))
    if ids := [column[0] for column in sample if _is_id(*column)]:
        text = f"These columns look like ids, or free text: {dg.listing(ids)}. If so, `drop` them."
        yield dg.Finding("id-columns", text, serious=True)
    binned = {name: _bins(categorical, values) for name, categorical, values in sample}
    for what, answer in answers.items():
        known = np.flatnonzero(answer[rows] >= 0)
        scores = {name: _score(bins[known], answer[rows[known]]) for name, bins in binned.items()}
        if found := [f"{name} ({s:.0%})" for name, s in scores.items() if s >= SUSPICIOUS_ACCURACY]:
            text = f"Each of these columns alone tells the {what}: {dg.listing(found)}."
            if what == "label":
                text += " If one is not known at the time of a prediction, `drop` it."
            yield dg.Finding(f"gives-away-{what}", text, serious=what == "label")


def _is_id(name: str, is_categorical: bool, values: NDArray[np.float32]) -> bool:
    present = values[~np.isnan(values)]
    distinct = np.unique(present)
    if len(distinct) < _MIN_ROWS / 2 or (distinct % 1).any():
        return False
    if re.search(r"(^|[ .-])(id|uuid|mrn)$", key(name)) or re.search("[a-z](Id|ID)$", name):
        return True
    if is_categorical:
        return len(distinct) > 0.8 * len(present)
    # A measurement with this many values would repeat some, or else spread unevenly.
    evenly = np.linspace(distinct[0], distinct[-1], len(distinct))
    return len(distinct) == len(values) and abs(distinct - evenly).max() < 0.02 * np.ptp(distinct)


def _bins(is_categorical: bool, values: NDArray[np.float32]) -> NDArray[Any]:
    distinct, bins = np.unique(values, return_inverse=True)  # all NaNs share the last bin
    most = min(_MAX_BINS, len(values) // 10)
    if is_categorical or len(distinct) <= most:
        return bins
    return np.where(np.isnan(values), most, bins * most // len(distinct))


def _score(bins: NDArray[Any], answer: NDArray[Any]) -> float:
    """Learns each bin's most common answer on 2/3 of the rows, and scores it on the rest."""
    is_test, width = np.arange(len(bins)) % 3 == 0, answer.max(initial=0) + 1
    pairs, counts = np.unique((bins * width + answer)[~is_test], return_counts=True)
    pairs = pairs[np.argsort(counts, kind="stable")]
    guess = np.full(bins.max(initial=0) + 1, -1)
    guess[pairs // width] = pairs % width  # the most common answer is written last, and wins
    is_guessed = guess[bins] >= 0
    tested = is_test & is_guessed
    seen = np.bincount(answer[tested])
    if np.count_nonzero(seen) < 2 or tested.sum() < 0.8 * is_test.sum():
        return 0.0
    right = np.bincount(answer[tested], guess[bins[tested]] == answer[tested])
    return float(np.mean(right[seen > 0] / seen[seen > 0]))
