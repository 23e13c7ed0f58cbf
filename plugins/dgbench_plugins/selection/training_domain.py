import operator

from pydantic import Field

import dgbench as dg
from dgbench_plugins.selection.ties import DomainBedRule, TieOptions


class TrainingDomainOptions(TieOptions):
    pooled: bool = Field(default=False, exclude_if=operator.not_)


class TrainingDomain(DomainBedRule):
    """The best mean score on the sources' validation splits, each source counting equally.

    With `pooled`, the splits are scored as one set, so each example counts equally, as in the
    AFLAC paper.
    """

    Options = TrainingDomainOptions
    options: TrainingDomainOptions

    def scores(self, candidate: dg.Candidate) -> dict[int, float]:
        run, sources = candidate.main, candidate.sources
        groups = [sources] if self.options.pooled else [(source,) for source in sources]
        scores = self.mean_score(candidate, [run.pooled(group, "out") for group in groups])
        return dict(zip(run.steps, scores.tolist(), strict=True))
