"""The rules of Toyota's poster, Invariance Learning based on Label Hierarchy.

R is the mean of −log p(y|x), and R_z that of −log p(z|x), where z is the class's group. Scores are
the negatives of these risks.
"""

from collections.abc import Sequence

import numpy as np

import dgbench as dg
from dgbench_plugins.selection.cross_validation import (
    LOG_LIKELIHOOD,
    KFold,
    risk,
    up_to_shared_step,
)


class HierarchyCV1(KFold):
    """CV I: the lowest worst-domain risk, with R_z standing in for R in the coarse domains.

    A fold's risk is the largest of each exact source's R and each coarse source's R_z.
    """

    needs = ("examples", "loss", "group_examples", "group_loss", "within_group_loss")

    def extra_runs(self, domains: dg.Domains) -> list[dg.ExtraRun]:
        if not domains.coarse:
            raise dg.InputError("it needs a label hierarchy with a coarse source")
        return super().extra_runs(domains)

    def fold_scores(
        self, candidate: dg.Candidate, folds: Sequence[dg.Evaluations]
    ) -> list[dg.Scores]:
        scores = []
        for fold, correction in zip(folds, self.corrections(candidate, folds), strict=True):
            exact = [risk(fold.sums[source, "fold"]) for source in candidate.sources]
            coarse = [
                group_risk(fold.sums[source, "fold"], correction) for source in candidate.coarse
            ]
            scores.append(-np.max([*exact, *coarse], axis=0))
        return scores

    def corrections(
        self, candidate: dg.Candidate, folds: Sequence[dg.Evaluations]
    ) -> Sequence[dg.Scores | float]:
        """For each fold, the amount added to a coarse example's loss: [steps, groups]."""
        return [0.0] * len(folds)


class HierarchyCV2(HierarchyCV1):
    """CV II: as CV I, with each R_z increased by an estimate of R − R_z.

    R − R_z = Σ_z P(z) · C(z), where C(z) is the mean of −log p(y | x, z) within the group z. P is
    the coarse source's own, and C is borrowed from the exact sources' pooled fold.

    A group that is absent from that fold takes its C from the other folds. If the exact sources
    never have it, its C is 0, as in CV I.
    """

    def corrections(
        self, candidate: dg.Candidate, folds: Sequence[dg.Evaluations]
    ) -> list[dg.Scores]:
        exact = [fold.pooled(candidate.sources, "fold") for fold in folds]
        losses = np.array([sums["within_group_loss"] for sums in exact])
        counts = np.array([sums["group_examples"] for sums in exact])
        overall = losses.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
        return list(np.where(counts > 0, losses / np.maximum(counts, 1), overall))


class LeaveOneDomainOutCV(dg.SelectionRule):
    """LOD-CV: the lowest mean R_z of each coarse source, from a run that did not train on it.

    A left-out source is scored on its "in" split, and there are no folds. A step can be chosen only
    if all of these runs evaluated it.
    """

    needs = ("group_examples", "group_loss")

    @property
    def selects_by(self) -> str:
        return LOG_LIKELIHOOD

    def extra_runs(self, domains: dg.Domains) -> list[dg.ExtraRun]:
        if len(domains.coarse) < 2:
            raise dg.InputError(
                "it needs a label hierarchy with two coarse sources: one to leave out, one to "
                "train on"
            )
        return [dg.ExtraRun(hold_out=(source,)) for source in domains.coarse]

    def scores(self, candidate: dg.Candidate) -> dict[int, float]:
        sources = candidate.coarse
        runs = up_to_shared_step(candidate.extra[dg.ExtraRun(hold_out=(s,))] for s in sources)
        risks = [group_risk(run.sums[s, "in"]) for run, s in zip(runs, sources, strict=True)]
        return dict(zip(runs[0].steps, (-np.mean(risks, axis=0)).tolist(), strict=True))


def group_risk(sums: dg.Sums, correction: dg.Scores | float = 0.0) -> dg.Scores:
    """R_z + Σ_z P(z) · correction(z)."""
    counts = sums["group_examples"]
    return np.asarray((sums["group_loss"] + counts * correction).sum(axis=-1) / counts.sum(axis=-1))
