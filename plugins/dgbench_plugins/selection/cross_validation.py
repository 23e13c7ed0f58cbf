"""Rules that score a setting by cross-validation runs, and then report its main run."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from pydantic import Field

import dgbench as dg

LOG_LIKELIHOOD = "log-likelihood"


class FoldOptions(dg.Options):
    folds: int = Field(default=5, ge=2, le=100_000)


class TrainingCVOptions(FoldOptions):
    by: Literal["log-likelihood", "select_metric"] = "log-likelihood"


class KFold(dg.SelectionRule):
    """The base class of K-fold rules.

    Rules with equal `folds` share runs. A step can be chosen only if every fold evaluated it.
    """

    Options = FoldOptions
    options: FoldOptions

    @property
    def selects_by(self) -> str | None:
        return LOG_LIKELIHOOD

    def extra_runs(self, domains: dg.Domains) -> list[dg.ExtraRun]:
        return [dg.ExtraRun(fold=(k, self.options.folds)) for k in range(self.options.folds)]

    def scores(self, candidate: dg.Candidate) -> dict[int, float]:
        folds = up_to_shared_step(candidate.extra.values())
        if not folds[0].steps:
            return {}
        means = np.mean(self.fold_scores(candidate, folds), axis=0)
        return dict(zip(folds[0].steps, means.tolist(), strict=True))

    @abstractmethod
    def fold_scores(
        self, candidate: dg.Candidate, folds: Sequence[dg.Evaluations]
    ) -> Sequence[dg.Scores]:
        """Each fold's score at each step. Higher is better."""


class TrainingCV(KFold):
    """Ordinary K-fold cross-validation on the exactly labelled sources, each counting equally.

    It maximises their log-likelihood, as the label-hierarchy poster's Tr-CV does, or with
    `by = "select_metric"` the sweep's metric. It works on any dataset. In regression the
    log-likelihood is a Gaussian's of fixed variance, so it minimises the squared error.
    """

    Options = TrainingCVOptions
    options: TrainingCVOptions
    needs = ("examples", "loss")

    @property
    def selects_by(self) -> str | None:
        return LOG_LIKELIHOOD if self.options.by == LOG_LIKELIHOOD else None

    def fold_scores(
        self, candidate: dg.Candidate, folds: Sequence[dg.Evaluations]
    ) -> list[dg.Scores]:
        by_fold = [[fold.sums[source, "fold"] for source in candidate.sources] for fold in folds]
        if self.selects_by:
            return [-np.mean(list(map(risk, splits)), axis=0) for splits in by_fold]
        return list(map(candidate.mean_score, by_fold))


def risk(sums: dg.Sums) -> dg.Scores:
    """The mean of −log p(y|x) or, in regression, of the standardised label's squared error."""
    return np.asarray(sums["loss"].sum(axis=-1) / sums["examples"].sum(axis=-1))


def up_to_shared_step(runs: Iterable[dg.Evaluations]) -> list[dg.Evaluations]:
    """Keeps only the steps that all runs have. A run may have diverged, or lost a record."""
    runs = list(runs)
    shared = set(runs[0].steps).intersection(*(run.steps for run in runs[1:]))
    return [_at_steps(run, shared) for run in runs]


def _at_steps(run: dg.Evaluations, steps: set[int]) -> dg.Evaluations:
    if len(steps) == len(run.steps):
        return run
    rows = [row for row, step in enumerate(run.steps) if step in steps]
    return dg.Evaluations(
        [run.steps[row] for row in rows],
        {split: {k: v[rows] for k, v in sums.items()} for split, sums in run.sums.items()},
    )
