import dgbench as dg
from dgbench_plugins.selection.ties import DomainBedRule


class Oracle(DomainBedRule):
    """The best score on the target's own validation split, at each candidate's last checkpoint.

    It looks at the target once per candidate, so it is a reference and not a fair result.
    """

    oracle = True

    def scores(self, candidate: dg.Candidate) -> dict[int, float]:
        run = candidate.main
        return {run.steps[-1]: candidate.score(run.pooled(candidate.targets, "out"))[-1]}
