from collections import defaultdict
from statistics import fmean

import dgbench as dg


class LeaveOneDomainOut(dg.SelectionRule):
    """The best mean score on each source in turn, from a run that did not train on it.

    A left-out source is scored on its "in" split. What is reported is the run that trained on
    every source, at the winning candidate and step. A step that any of these runs did not reach,
    because it diverged, does not compete.
    """

    def extra_runs(self, domains: dg.Domains) -> list[dg.ExtraRun]:
        if len(domains.sources) < 2 and domains.coarse:
            raise dg.InputError(
                "it needs two exactly labelled sources; leave-one-domain-out-cv leaves out the "
                "coarse ones"
            )
        if len(domains.sources) < 2:
            raise dg.InputError("it needs two source domains: one to leave out, one to train on")
        return [dg.ExtraRun(hold_out=(source,)) for source in domains.sources]

    def scores(self, candidate: dg.Candidate) -> dict[int, float]:
        by_step: dict[int, list[float]] = defaultdict(list)
        for source in candidate.sources:
            run = candidate.extra[dg.ExtraRun(hold_out=(source,))]
            for step, score in zip(run.steps, candidate.score(run.sums[source, "in"]), strict=True):
                by_step[step].append(score)
        return {
            step: fmean(scores)
            for step, scores in by_step.items()
            if len(scores) == len(candidate.sources)
        }
