"""Means, standard errors and gains over trials, and the scores as one DataFrame."""

import math
from collections.abc import Sequence

import pandas as pd

from dgbench.report.sheets import Scores, Sheet

COLUMNS = ["dataset", "target", "algorithm", "rule", "metric", "trial", "value"]


def long_form(sheets: Sequence[Sheet]) -> pd.DataFrame:
    """One line for each trial of each cell. A trial with nothing to report has none."""
    lines = [
        (sheet.dataset, target, algorithm, sheet.rule, sheet.measure.name, trial, value, *more)
        for sheet in sheets
        for algorithm, by_part in sheet.scores.items()
        for part, scores in by_part.items()
        for more in [_more_columns(sheet, part).values()]
        for target, by_trial in scores.iterrows()
        for trial, value in by_trial.dropna().items()
    ]
    return pd.DataFrame(lines, columns=[*COLUMNS, *_more_columns(sheets[0], sheets[0].parts[0])])


def _more_columns(sheet: Sheet, part: str) -> dict[str, str]:
    along = {"hparam": sheet.axis.hparam, "hparam_value": part} if sheet.axis else {}
    classes = sheet.classes if sheet.axis else part
    return along | ({"classes": classes} if classes else {})


def summarise(scores: Scores) -> pd.DataFrame:
    """`mean` and `error` over trials, for each target and lastly for their average.

    The average is taken within each trial first, since a trial's targets share data and are not
    independent repeats. Anything that a hole touches is NaN, and so is the error of one trial.
    """
    scores = _with_average(scores)
    return pd.DataFrame({"mean": _mean(scores), "error": _error(scores)})


def relative_gain(scores: Scores, baseline: Scores) -> pd.DataFrame:
    """As `summarise`, for (mean − the baseline's mean) / the baseline's mean.

    It pairs the trials that both cover, and the error is that of a ratio of means, to first order.
    A baseline whose mean is not positive gives NaN.
    """
    scores, baseline = map(_with_average, scores.align(baseline, join="inner", axis=1))
    base = _mean(baseline).where(lambda mean: mean > 0, math.nan)
    ratio = _mean(scores) / base
    residuals = scores - baseline.mul(ratio, axis=0)
    return pd.DataFrame({"mean": ratio - 1, "error": _error(residuals) / base})


def _with_average(scores: Scores) -> Scores:
    scores = scores.reset_index(drop=True)
    scores.loc[len(scores)] = scores.mean(axis=0, skipna=False)
    return scores


def _mean(scores: Scores) -> "pd.Series[float]":
    return scores.mean(axis=1, skipna=False)


def _error(scores: Scores) -> "pd.Series[float]":
    return scores.sem(axis=1, ddof=1, skipna=False)
