"""Finds the rows that do no better than giving every example of a target the same answer."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from dgbench import names
from dgbench.report.scores.measures import Measure
from dgbench.report.scores.notes import CONSTANT_MARK
from dgbench.selection.selector import Row

_MOST_NAMED = 8


class ConstantAnswer(NamedTuple):
    mean: float
    #: False if the mean leaves out some target or trial.
    is_whole: bool


def no_better_than_constant(rows: Sequence[Row], measure: Measure) -> dict[str, ConstantAnswer]:
    """Those rows' labels, each with the constant answer that it fails to beat.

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
            found[row.algorithm.label] = ConstantAnswer(constant, len(known) == len(scores))
    return found


def constant_notes(constants: Mapping[str, ConstantAnswer], measure: Measure) -> list[str]:
    if not constants:
        return []
    score, is_whole = next(iter(constants.values()))
    figure = f"{score:.1%}" if measure.percent else f"{score:.3f}"
    which = "each target" if is_whole else "each target that has several classes"
    return [
        f"{CONSTANT_MARK} No better than the best constant answer for {which}, which averages "
        f"{figure}: {names.listing(constants, _MOST_NAMED)}."
    ]
