"""Finds the rows that do no better than giving every example of a target the same answer."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from dgbench import names
from dgbench.report.scores.measures import Measure
from dgbench.report.scores.notes import CONSTANT_MARK
from dgbench.selection.selector import Row

_MOST_NAMED = 8


def no_better_than_constant(rows: Sequence[Row], measure: Measure) -> dict[str, float]:
    """Those rows' labels, each with the constant answer's mean score.

    Both means cover the targets and trials in which a constant answer has a score. A row that
    lacks a score is not judged.
    """
    found = {}
    for row in rows:
        scores = {
            (target, trial): chosen.value if chosen else math.nan
            for target, by_trial in row.selections.items()
            for trial, chosen in enumerate(by_trial)
        }
        known = {key: each for key, each in row.constant_scores.items() if math.isfinite(each)}
        if not known or any(map(math.isnan, scores.values())):
            continue
        own, constant = fmean(scores[key] for key in known), fmean(known.values())
        if math.isclose(own, constant) or (own < constant) == measure.higher_is_better:
            found[row.algorithm.label] = constant
    return found


def constant_notes(constants: Mapping[str, float], measure: Measure) -> list[str]:
    if not constants:
        return []
    score = next(iter(constants.values()))
    figure = f"{score:.1%}" if measure.percent else f"{score:.3f}"
    return [
        f"{CONSTANT_MARK} No better than the best constant answer for each target, which averages "
        f"{figure}: {names.listing(constants, _MOST_NAMED)}."
    ]
