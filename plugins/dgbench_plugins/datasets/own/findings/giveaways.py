"""Finding columns that reveal the label or the domain."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import dgbench as dg
from dgbench_plugins.datasets.own.findings.read_table import ReadTable, Values

#: A column is reported if it alone reaches this balanced accuracy, or R², on held-out rows.
SUSPICIOUS = 0.95
#: A part of a score, such as one of its subscales, reaches this R². So may an honest input.
_NOTABLE_R2 = 0.85
_EXACT_R2 = 0.9999
_MAX_BINS, _MOST_TERMS, _ROWS_OF_A_SUM = 1000, 200, 2000
#: How many rows of other classes chance would have put among those that have none.
_LEAST_EXPECTED = 15
IF_UNKNOWN = "If one is not known at the time of a prediction, `drop` it."


def giveaways(
    table: ReadTable, units: NDArray[Any] | None, ids: Collection[str]
) -> Iterator[dg.Finding]:
    """`units` has each row's patient, say, if known. `ids` have had their own advice."""
    rows = table.sample
    position = np.arange(len(rows))
    if units is not None:
        _, first, which = np.unique(units[rows], return_index=True, return_inverse=True)
        position = np.argsort(np.argsort(first))[which]
    is_test, y, domain = position % 3 == 0, table.y[rows], table.domain[rows]
    known, ranks = y >= 0, _ranks(y)
    of_label, of_domain = {}, {}
    for place, (name, levels) in enumerate(table.levels.items()):
        bins = _bins(levels is not None, table.x[rows, place])
        of_domain[name] = _accuracy(bins, domain, is_test)
        if table.is_regression and name not in ids:
            of_label[name] = _r2(bins, ranks, is_test)
        elif name not in ids:
            of_label[name] = _accuracy(bins[known], y[known], is_test[known])

    def named(scores: dict[str, float], least: float, below: float = 2, as_r2: bool = False) -> str:
        shown = "{} (R² {:.2f})" if as_r2 else "{} ({:.0%})"
        return dg.listing(shown.format(n, s) for n, s in scores.items() if least <= s < below)

    if found := named(of_label, SUSPICIOUS, as_r2=table.is_regression):
        text = f"Each of these columns alone tells the label: {found}. {IF_UNKNOWN}"
        yield dg.Finding("gives-away-label", text, serious=True)
    if table.is_regression:
        if found := named(of_label, _NOTABLE_R2, SUSPICIOUS, as_r2=True):
            text = f"Each of these columns alone tells most of the label: {found}. {IF_UNKNOWN}"
            yield dg.Finding("close-to-label", text)
        yield from _sum_of_columns(table)
    if found := named(of_domain, SUSPICIOUS):
        text = f"Each of these columns alone tells the domain: {found}."
        yield dg.Finding("gives-away-domain", text)


def one_class_gaps(column: Values, table: ReadTable) -> str | None:
    """Says so if the column is filled, or empty, for one class only, as a cause of death is."""
    is_missing = np.isnan(column.rows)
    if table.is_regression or not is_missing.any():
        return None
    for how, is_chosen in [("filled", ~is_missing), ("empty", is_missing)]:
        rows = table.independent(is_chosen & (table.y >= 0))
        counts = np.bincount(table.y[rows], minlength=1)
        label = int(counts.argmax())
        if (exceptions := len(rows) - counts[label]) > 0.02 * len(rows):
            continue
        # By domain, since a column may be filled only at a site where nearly all are ill.
        others = table.count_by_domain(table.y != label) / table.sizes
        if others[table.domain[rows]].sum() >= max(_LEAST_EXPECTED, 50 * exceptions):
            only = "almost only" if exceptions else "only"
            return f"{column.name} ({how} {only} for {table.classes[label]!r})"
    return None


def _sum_of_columns(table: ReadTable) -> Iterator[dg.Finding]:
    """Whether the label is a weighted sum of some columns, with nothing left to predict."""
    rows = table.sample[:_ROWS_OF_A_SUM]
    places = np.flatnonzero([levels is None for levels in table.levels.values()])
    x, y = table.x[np.ix_(rows, places)], table.y[rows] - table.y[rows].mean()
    varies = np.fmin.reduce(x) < np.fmax.reduce(x)
    if varies.sum() < 2 or not y.any():
        return
    x, places = x[:, varies].astype(float), places[varies]
    filled = np.nan_to_num((x - np.nanmean(x, axis=0)) / np.nanstd(x, axis=0))
    terms = np.argsort(-abs(y @ filled), kind="stable")[: min(_MOST_TERMS, len(y) // 5)]
    weights = np.linalg.lstsq(filled[:, terms], y, rcond=None)[0]
    # Gaps blur the first fit, so it only picks the terms. The second has no gaps.
    error = (y - filled[:, terms] @ weights).std() / np.sqrt(len(y))
    terms = np.sort(terms[abs(weights) > max(1e-3 * y.std(), 3 * error)])
    is_whole = ~np.isnan(x[:, terms]).any(axis=1)
    if len(terms) < 2 or is_whole.sum() < max(20, 5 * len(terms)):
        return
    x, y = x[is_whole][:, terms], y[is_whole]
    x, y = x - x.mean(axis=0), y - y.mean()
    weights = np.linalg.lstsq(x, y, rcond=None)[0]
    if (y - x @ weights).var() >= (1 - _EXACT_R2) * y.var():
        return
    is_term, names = abs(weights) * x.std(axis=0) > 1e-3 * y.std(), list(table.levels)
    if is_term.sum() > 1:
        kind = "sum" if np.allclose(weights[is_term], 1, atol=0.01) else "weighted sum"
        parts = dg.listing(names[i] for i in places[terms[is_term]])
        text = f"The label is the {kind} of these columns: {parts}. {IF_UNKNOWN}"
        yield dg.Finding("sum-is-label", text, serious=True)


def _ranks(y: NDArray[Any]) -> NDArray[Any]:
    """Scores on ranks are the same for a label and its logarithm, and no outlier sways them."""
    _, which, counts = np.unique(y, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2)[which])


def _bins(is_categorical: bool, values: NDArray[np.float32]) -> NDArray[Any]:
    distinct, bins = np.unique(values, return_inverse=True)  # all NaNs share the last bin
    most = min(_MAX_BINS, len(values) // 10)
    if is_categorical or len(distinct) <= most:
        return bins
    return np.where(np.isnan(values), most, bins * most // len(distinct))


def _r2(bins: NDArray[Any], y: NDArray[Any], is_test: NDArray[np.bool_]) -> float:
    """Learns each bin's mean on the other rows, and scores it on the test rows."""
    sizes = np.bincount(bins[~is_test], minlength=bins.max() + 1)
    means = np.bincount(bins[~is_test], y[~is_test], len(sizes)) / np.maximum(sizes, 1)
    tested = is_test & (sizes[bins] > 0)
    if tested.sum() < max(10, 0.8 * is_test.sum()) or not (variance := y[tested].var()):
        return 0.0
    return float(1 - np.mean((y[tested] - means[bins[tested]]) ** 2) / variance)


def _accuracy(bins: NDArray[Any], answer: NDArray[Any], is_test: NDArray[np.bool_]) -> float:
    """Learns each bin's most common answer on the other rows, and scores it on the test rows."""
    width = answer.max(initial=0) + 1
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
