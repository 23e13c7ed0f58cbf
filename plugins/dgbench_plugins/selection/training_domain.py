import numpy as np

import dgbench as dg


class TrainingDomain(dg.SelectionRule):
    """The best mean score on the sources' validation splits, each source counting equally."""

    def scores(self, candidate: dg.Candidate) -> dict[int, float]:
        run = candidate.main
        by_source = [candidate.score(run.sums[source, "out"]) for source in candidate.sources]
        return dict(zip(run.steps, np.mean(by_source, axis=0).tolist(), strict=True))
