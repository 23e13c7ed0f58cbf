"""Tie handling that lets the three rules shared with DomainBed match it exactly."""

import math
import operator
from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import Field

import dgbench as dg


class TieOptions(dg.Options):
    #: Compare scores unrounded, so that the rounding error of a mean can decide a tie.
    domainbed_ties: bool = Field(default=False, exclude_if=operator.not_)


class DomainBedRule(dg.SelectionRule):
    Options = TieOptions
    options: TieOptions

    def mean_score(self, candidate: dg.Candidate, splits: Sequence[dg.Sums]) -> dg.Scores:
        if not self.options.domainbed_ties:
            return candidate.mean_score(splits)
        # DomainBed averages lists. NumPy adds a row in the same order, so it rounds the same way.
        by_step = np.stack([candidate.score(sums) for sums in splits], axis=1)
        return np.asarray(by_step.mean(axis=1))

    def choose(self, scores: Sequence[Mapping[int, float]]) -> tuple[int, int] | None:
        if self.options.domainbed_ties:
            # Keep only the scores that equal the best exactly, so that rounding cannot add ties.
            numbers = (s for by_step in scores for s in by_step.values() if not math.isnan(s))
            best = max(numbers, default=math.nan)
            scores = [{step: s for step, s in by_step.items() if s == best} for by_step in scores]
        return super().choose(scores)
