"""The conformance checks for selection rules. docs/plugin-checks.md lists them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dgbench.api.dataset import TaskKind
from dgbench.api.metric import GROUP_SUMS
from dgbench.api.selection import Domains, ExtraRun, SelectionRule
from dgbench.api.space import SHARED_SPACE
from dgbench.checks.check import CheckSkipped, Suite, case, require
from dgbench.checks.easy_tasks import SKILL
from dgbench.checks.made_up_sums import made_up_sums, task_read_by
from dgbench.errors import InputError
from dgbench.planning.datasets import extra_runs
from dgbench.registry import Registry
from dgbench.selection import views
from dgbench.selection.criteria import Criteria
from dgbench.store.results import Result
from dgbench.training import randomness

_EXACT = Domains(sources=("a", "b", "c"), targets=("t",))
_WITH_COARSE = Domains(sources=("a", "b", "c"), targets=("t",), coarse=("y", "z"))
_POOR, _GOOD = (0.2, 0.3, 0.35, 0.4), (0.6, 0.8, 0.9, 0.95)


@dataclass(frozen=True)
class Judge:
    name: str
    rule: SelectionRule
    task: TaskKind

    def domains(self) -> Domains:
        domains = _WITH_COARSE if set(self.rule.needs) & set(GROUP_SUMS) else _EXACT
        try:
            self.rule.extra_runs(domains)
        except InputError as error:
            raise CheckSkipped(f"it refuses three sources and a target: {error}") from error
        return domains

    def scores(
        self, accuracies: Sequence[float], in_extra_runs: Sequence[float] | None = None
    ) -> dict[int, float]:
        """Returns the rule's scores, with the target hidden from it as it is for tables."""
        domains, metric = self.domains(), SKILL[self.task]
        others = accuracies if in_extra_runs is None else in_extra_runs
        requests = extra_runs(self.name, self.rule, domains)
        return views.selection_scores(
            self.name,
            Criteria({self.name: self.rule}, metric, metric, "accuracy"),
            {name: declared.default for name, declared in SHARED_SPACE.items()},
            domains,
            _result(domains, ExtraRun(), accuracies, self.task),
            {request: _result(domains, request, others, self.task) for request in requests},
        )


def _result(domains: Domains, run: ExtraRun, accuracies: Sequence[float], task: TaskKind) -> Result:
    held_out, splits = (*domains.targets, *run.hold_out), []
    for domain in (*domains.sources, *domains.coarse, *domains.targets):
        second = ["in"] if domain in held_out else ["fold"] if run.fold else []
        splits += [(domain, part) for part in ("out", *second)]
    return Result(
        state="done",
        spec={},
        provenance={},
        steps=[100 * (position + 1) for position in range(len(accuracies))],
        splits=splits,
        sums={
            name: np.stack([each] * len(splits))
            for name, each in made_up_sums(accuracies, task=task).items()
        },
    )


def _load(registry: Registry, name: str, data_dir: str | None) -> Judge:
    cls = registry.load("rule", name)
    return Judge(name, cls(), task_read_by(name, cls.needs))


suite = Suite(_load)


@suite.check
def asks_for_valid_runs(judge: Judge) -> None:
    extra_runs(judge.name, judge.rule, judge.domains())


@suite.check
def scores_checkpoints(judge: Judge) -> None:
    """It also fails if the rule reads the target without being an oracle."""
    scores = judge.scores(_GOOD)
    require(np.isfinite(list(scores.values())).any(), "no checkpoint of a sound run gets a score")


@suite.check
def prefers_the_better_model(judge: Judge) -> None:
    poor, good = judge.scores(_POOR), judge.scores(_GOOD)
    for position, scores in enumerate([[good, poor], [poor, good]]):
        winner = judge.rule.choose(scores)
        require(
            winner and winner[0] == position and winner[1] in good,
            "of two candidates, it does not choose the one that is better on every split",
        )


@suite.check
def survives_divergence(judge: Judge) -> None:
    for main, extra in [(2, 4), (4, 2), (4, 0), (0, 0)]:
        with case(f"with {main} of 4 checkpoints in the main run, and {extra} in any extra runs"):
            judge.rule.choose([judge.scores(_GOOD[:main], _GOOD[:extra])])


@suite.check
def repeats(judge: Judge) -> None:
    answers = set()
    for seed in range(4):
        with randomness.isolated(seed):
            scores = [judge.scores(_GOOD), judge.scores(_GOOD), judge.scores(_POOR)]
            answers.add(repr([scores, judge.rule.choose(scores)]))
    require(len(answers) == 1, "the same results lead to different scores or choices")
