"""Scores as a DataFrame, and their means and standard errors."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from dgbench.report.selection import Row

COLUMNS = ["dataset", "target", "algorithm", "rule", "metric", "trial", "value"]


def long_form(rows: Iterable[Row], metric: str) -> pd.DataFrame:
    """One line for each trial of each cell. A trial with nothing to report has none."""
    records = [
        (row.dataset.label, target, row.algorithm.label, row.rule, metric, trial, selection.value)
        for row in rows
        for target, selections in row.selections.items()
        for trial, selection in enumerate(selections)
        if selection
    ]
    return pd.DataFrame(records, columns=COLUMNS)


def summarise(row: Row) -> pd.DataFrame:
    """`mean` and `error` over trials, for each target and lastly for their average.

    The average is taken within each trial first, since a trial's targets share data and are not
    independent repeats. Anything that a hole touches is NaN, and so is the error of one trial.
    """
    scores = pd.DataFrame(
        [[s.value if s else np.nan for s in selections] for selections in row.selections.values()]
    )
    scores.loc[len(scores)] = scores.mean(axis=0, skipna=False)
    return pd.DataFrame(
        {
            "mean": scores.mean(axis=1, skipna=False),
            "error": scores.sem(axis=1, ddof=1, skipna=False),
        }
    )
