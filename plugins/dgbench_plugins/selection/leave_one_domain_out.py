import dgbench as dg
from dgbench_plugins.selection.cross_validation import up_to_shared_step
from dgbench_plugins.selection.ties import DomainBedRule


class LeaveOneDomainOut(DomainBedRule):
    """The best mean score on each source in turn, from a run that did not train on it.

    A left-out source is scored on its "in" split. The reported run is the one that trained on every
    source, at the winning candidate and step. A step cannot be chosen if any of these runs diverged
    before it.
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
        sources = candidate.sources
        runs = up_to_shared_step(candidate.extra[dg.ExtraRun(hold_out=(s,))] for s in sources)
        if not runs[0].steps:
            return {}
        left_out = [run.sums[source, "in"] for source, run in zip(sources, runs, strict=True)]
        return dict(zip(runs[0].steps, self.mean_score(candidate, left_out).tolist(), strict=True))
