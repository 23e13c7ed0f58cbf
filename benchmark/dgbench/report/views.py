"""The wall between the target and the rules: what each side may see of a run's result."""

from collections.abc import Mapping

from dgbench.api.selection import Candidate, Evaluations, ExtraRun, SelectionRule, Split
from dgbench.api.space import Value
from dgbench.planning.plan import ScoreTarget
from dgbench.report.criteria import Criteria
from dgbench.store.results import Result


def selection_scores(
    rule: SelectionRule,
    criteria: Criteria,
    hparams: Mapping[str, Value],
    sources: tuple[str, ...],
    targets: tuple[str, ...],
    main: Result,
    extra: Mapping[ExtraRun, Result],
) -> dict[int, float]:
    """The rule's score for each of the main run's checkpoints that competes."""
    if not main.steps:
        return {}

    def visible(split: Split) -> bool:
        return split[0] not in targets or (rule.oracle and split[1] == "out")

    def view(result: Result) -> Evaluations:
        return Evaluations(tuple(result.steps), result.by_split(visible))

    candidate = Candidate(
        hparams=dict(hparams),
        sources=sources,
        targets=targets,
        main=view(main),
        extra={request: view(result) for request, result in extra.items()},
        metric=criteria.select_metric,
    )
    reportable = set(main.steps)
    return {int(s): float(v) for s, v in rule.scores(candidate).items() if s in reportable}


def target_scores(
    criteria: Criteria, targets: tuple[str, ...], score_target: ScoreTarget, main: Result
) -> dict[int, float]:
    """What is reported, by step. Targets that are held out together are scored as one set."""
    if not main.steps:
        return {}
    parts = ("in", "out") if score_target == "whole" else ("in",)
    rows = [
        i for i, (domain, part) in enumerate(main.splits) if domain in targets and part in parts
    ]
    pooled = {name: values[rows].sum(axis=0) for name, values in main.sums.items()}
    return dict(zip(main.steps, criteria.metric(pooled).tolist(), strict=True))
