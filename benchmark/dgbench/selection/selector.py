"""Applies the rules to a sweep's results: one chosen checkpoint for each cell and trial."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Any, Literal, NamedTuple, TypeAlias

from dgbench import names
from dgbench.api.metric import SUBGROUP_SUMS, require_sums
from dgbench.api.selection import Domains, ExtraRun
from dgbench.errors import blaming
from dgbench.importing.run_source import source_of
from dgbench.planning.datasets import extra_runs
from dgbench.planning.plan import AlgorithmPlan, DatasetPlan, Plan, Run, Target
from dgbench.selection import unanswered, views
from dgbench.selection.criteria import Criteria
from dgbench.selection.superseded import superseded_built_ins
from dgbench.store import Store, lineage
from dgbench.store.results import TRAINED_FROZEN_WEIGHTS, USED_OWN_OPTIMIZER, Probe, Result
from dgbench.store.runs import DamagedFileError, UnreadableFileError

Gap: TypeAlias = Literal["missing", "failed", "damaged", "unreadable"]
_Choose: TypeAlias = Callable[[Sequence[Mapping[int, float]]], tuple[int, int] | None]
Reader: TypeAlias = Callable[[Run], Result | Gap]

NOT_RECORDED = "not recorded"


@dataclass(frozen=True)
class Selection:
    run: Run
    step: int
    #: The reported metric on the target.
    value: float
    probe: Probe | None
    #: The rule's score for this checkpoint. Higher is better.
    score: float = math.nan

    @property
    def run_id(self) -> str:
        return self.run.id

    @property
    def candidate(self) -> int:
        return self.run.candidate


@dataclass(frozen=True)
class ScoredRun:
    """The main run of one setting in one trial, with the score of each checkpoint."""

    run: Run
    probe: Probe | None
    #: The rule's scores and the target scores, by step. The rule never sees the target scores.
    scores: Mapping[int, float]
    target_scores: Mapping[int, float]

    def at(self, step: int) -> Selection:
        return Selection(self.run, step, self.target_scores[step], self.probe, self.scores[step])


class Finished(NamedTuple):
    """A finished run's time, device and software, if the run recorded them."""

    seconds: float
    device: str
    software: str
    last_step: int = 0
    #: What a prediction costs, in forward passes of one trained model.
    passes: float = 1
    #: If true, its `seconds` are a share of its worker's time.
    had_neighbours: bool = False

    @classmethod
    def of(cls, provenance: Mapping[str, Any]) -> "Finished":
        device, seconds = provenance.get("device") or NOT_RECORDED, provenance.get("seconds")
        if threads := provenance.get("threads"):
            device = f"{device}, {names.count(threads, 'thread')}"
        device += ", replayed" * bool(provenance.get("replayed_steps"))
        software = [f"{name} {version}" for name, version in provenance.get("versions", {}).items()]
        software += filter(None, [provenance.get("platform")])
        return cls(
            math.nan if seconds is None else seconds,
            sys.intern(device),  # saves memory: a million runs may share a few machines
            sys.intern(", ".join(software) or NOT_RECORDED),
            step if isinstance(step := provenance.get("last_step"), int) else 0,
            passes if isinstance(passes := provenance.get("passes"), int | float) else 1,
            "runs_at_once" in provenance,
        )


@dataclass
class Row:
    """One algorithm on one dataset under one rule."""

    dataset: DatasetPlan
    algorithm: AlgorithmPlan
    rule: str
    #: By target label, then trial. None if a run has no result or no checkpoint could be selected.
    selections: dict[str, list[Selection | None]] = field(default_factory=dict)
    #: Replaces `selections` when no setting is chosen. By target label, trial and setting.
    each_setting: dict[str, list[list[Selection | None]]] = field(default_factory=dict)
    #: The runs that this row needs but that have no result, by id.
    gaps: dict[str, tuple[Run, Gap]] = field(default_factory=dict)
    #: The ids of missing runs that the rules were allowed to ignore.
    excused: set[str] = field(default_factory=set)
    #: The targets that have no score although all their runs finished.
    unscored: list[str] = field(default_factory=list)
    #: The invariance probe's floor, by target label and trial.
    probe_floors: dict[tuple[str, int], float] = field(default_factory=dict)
    #: The best constant answer's score, by target label and trial. NaN if there is none.
    constant_scores: dict[tuple[str, int], float] = field(default_factory=dict)
    diverged: set[str] = field(default_factory=set)
    untrained: set[str] = field(default_factory=set)
    #: The runs that changed weights which the row's `tune` freezes.
    overtuned: set[str] = field(default_factory=set)
    #: The runs that stepped only with optimizers other than the recipe's, and did not declare it.
    with_own_optimizer: set[str] = field(default_factory=set)
    #: By run id: the domains on which some checkpoint's logits were NaN or infinite.
    unanswered: dict[str, set[str]] = field(default_factory=dict)
    #: A short hash of each version of outside code that its runs used.
    code_hashes: set[str] = field(default_factory=set)
    #: The plugins and files of which some run had another version. Empty unless it is outdated.
    code_changes: Sequence[str] = ()
    #: The label to train again in its place, if the outdated runs are those that it refines.
    outdated_base: str | None = None
    #: Whether some runs are from before the code of their dataset or frozen backbone was recorded.
    lacks_code_records: bool = False
    #: The runs that this row needs and that have finished, by id.
    finished: dict[str, Finished] = field(default_factory=dict)
    #: Likewise for the runs that it refines, and the ids of those that had no checkpoint.
    parents: dict[str, Finished] = field(default_factory=dict)
    unused_parents: set[str] = field(default_factory=set)
    #: Filled only with `keep_scored_runs`. By target label, trial and setting. None for a run that
    #: has no result.
    scored_runs: dict[str, list[list[ScoredRun | None]]] = field(default_factory=dict)


class _Cell(NamedTuple):
    """What all of a trial's settings have in common under one rule and target."""

    row: Row
    target: Target
    roles: Domains
    requests: tuple[ExtraRun, ...]


def reader(store: Store, criteria: Criteria) -> Reader:
    needs = criteria.needs
    decoded = needs | unanswered.SUMS | ({"correct"} if needs & set(SUBGROUP_SUMS) else set())

    def read(run: Run) -> Result | Gap:
        try:
            result = store.runs.result(run.id, decoded | lineage.SUMS if run.is_parent else decoded)
        except DamagedFileError:
            return "damaged"
        except UnreadableFileError:
            return "unreadable"
        if result is None:
            return "failed" if store.runs.state(run.id) == "failed" else "missing"
        result = views.completed(result, needs)
        require_sums(f"this table of {criteria.metric_name}", needs, result.sums)
        return result

    return read


def select(
    plan: Plan,
    criteria: Criteria,
    read: Reader,
    each_setting: bool = False,
    keep_scored_runs: bool = False,
) -> list[Row]:
    """Returns a row for each dataset, algorithm and rule.

    With `each_setting`, the rules choose each run's checkpoint, but do not choose among settings.
    """
    found = []
    for dataset in plan.datasets:
        selectors = [_RowSelector(plan, dataset, a, criteria, read) for a in dataset.algorithms]
        found += [row for each in selectors for row in each.rows(each_setting, keep_scored_runs)]
        for each in selectors:
            each.note_outdated_code(selectors)
    return found


def decide(
    plan: Plan, criteria: Criteria, rule: str, by_trial: Sequence[Sequence[ScoredRun]]
) -> list[Selection] | None:
    """Chooses one setting for these trials. Only selection across trials passes more than one."""
    way = _across_trials if plan.select == "across-trials" else _per_trial
    with blaming(f"the rule {rule}"):
        return way(partial(criteria.choose, rule), by_trial)


class _RowSelector:
    """Selects for one algorithm on one dataset.

    Each result is read once, and is dropped as soon as its setting has been scored.
    """

    def __init__(
        self,
        plan: Plan,
        dataset: DatasetPlan,
        algorithm: AlgorithmPlan,
        criteria: Criteria,
        read: Reader,
    ) -> None:
        self._plan, self._dataset, self._algorithm = plan, dataset, algorithm
        self._criteria, self._read = criteria, read
        self._check = algorithm.code_check()
        self._base_check = algorithm.trained.code_check()
        #: By id: each parent's checksum and time, or None if it has no result.
        self._parents: dict[str, tuple[str, Finished] | None] = {}
        self._has_other_parents = False
        self._rows = {name: Row(dataset, algorithm, name) for name in criteria.rules}

    def rows(self, each_setting: bool, keep_scored_runs: bool) -> list[Row]:
        # By rule and target label, then trial, then setting. None for a run without a result.
        scored_runs: dict[tuple[str, str], list[list[ScoredRun | None]]] = defaultdict(
            lambda: [[] for _ in range(self._plan.trials)]
        )
        for trial, settings in enumerate(self._algorithm.settings):
            cells = [
                self._cell(row, target)
                for target in self._dataset.targets[trial]
                for row in self._rows.values()
            ]
            for setting in range(len(settings)):
                loaded: dict[object, tuple[Run, Result | Gap]] = {}
                for cell in cells:
                    scored_run = self._scored_run(cell, trial, setting, loaded)
                    scored_runs[cell.row.rule, cell.target.label][trial].append(scored_run)
        for (rule, label), by_trial in scored_runs.items():
            row = self._rows[rule]
            if keep_scored_runs:
                row.scored_runs[label] = by_trial
            if each_setting:
                row.each_setting[label] = [
                    [self._decide_among(row, label, [[scored_run]])[0] for scored_run in trial]
                    for trial in by_trial
                ]
            elif self._plan.select == "across-trials":
                row.selections[label] = list(self._decide_among(row, label, by_trial))
            else:
                row.selections[label] = [self._decide_among(row, label, [t])[0] for t in by_trial]
        return list(self._rows.values())

    def note_outdated_code(self, others: Sequence["_RowSelector"]) -> None:
        """Call it after `rows`, with the selectors of the dataset's other algorithms."""
        self._check.compare_with(each._check for each in others)
        check, changes, base = self._check, self._check.changes, self._algorithm.trained
        if source_of(self._plan).can_launch:
            changes += superseded_built_ins(self._dataset, self._algorithm)
        changes += self._base_check.changes
        changes += [f"the runs of {base.label} that it refines"] * self._has_other_parents
        for row in self._rows.values():
            row.code_hashes, row.code_changes = check.versions, list(dict.fromkeys(changes))
            row.outdated_base = base.label if self._base_check.changes else None
            row.lacks_code_records = check.lacks_records

    def _cell(self, row: Row, target: Target) -> _Cell:
        roles = self._dataset.roles_of(target)
        return _Cell(
            row, target, roles, extra_runs(row.rule, self._criteria.rules[row.rule], roles)
        )

    def _scored_run(
        self,
        cell: _Cell,
        trial: int,
        setting: int,
        loaded: dict[object, tuple[Run, Result | Gap]],
    ) -> ScoredRun | None:
        row, target, roles, requests = cell
        results = []
        for holdout in [target.holdout(), *map(target.holdout, requests)]:
            if holdout not in loaded:
                run = self._dataset.run(self._algorithm, trial, setting, holdout)
                loaded[holdout] = run, self._read(run)
            run, result = loaded[holdout]
            if not isinstance(result, Result):
                row.gaps[run.id] = run, result
                continue
            results.append(result)
            if result.provenance.get("excused"):  # a placeholder for a run that was never made
                row.excused.add(run.id)
            else:
                row.finished[run.id] = Finished.of(result.provenance)
            self._check.is_outdated(result.provenance)
            if run.parents:
                self._note_parents(row, run, result)
            if result.state == "diverged":
                row.diverged.add(run.id)
            elif result.provenance.get("untrained") and not row.algorithm.trained.makes_no_updates:
                row.untrained.add(run.id)
            if result.provenance.get(TRAINED_FROZEN_WEIGHTS):
                row.overtuned.add(run.id)
            if result.provenance.get(USED_OWN_OPTIMIZER):
                row.with_own_optimizer.add(run.id)
            if domains := unanswered.domains(result):
                row.unanswered[run.id] = domains
        if len(results) <= len(requests):
            return None
        run, (main, *others) = loaded[target.holdout()][0], results
        if main.probe:
            row.probe_floors[target.label, trial] = main.probe.floor
        if main.steps and (target.label, trial) not in row.constant_scores:
            row.constant_scores[target.label, trial] = views.constant_score(
                self._criteria, target.domains, self._plan.score_target, main
            )
        extra = dict(zip(requests, others, strict=True))
        return ScoredRun(
            run,
            main.probe,
            views.selection_scores(row.rule, self._criteria, run.spec.hparams, roles, main, extra),
            views.target_scores(self._criteria, target.domains, self._plan.score_target, main),
        )

    def _note_parents(self, row: Row, run: Run, result: Result) -> None:
        """A parent that has no result here, or is being trained again, is not held against it."""
        for parent in (each for each in run.parents if each.id not in self._parents):
            self._parents[parent.id] = None
            if isinstance(read := self._read(parent), Result):
                self._base_check.is_outdated(read.provenance)
                self._parents[parent.id] = lineage.checksum(read), Finished.of(read.provenance)
        known = {each.id: found for each in run.parents if (found := self._parents[each.id])}
        now = {run_id: checksum for run_id, (checksum, _) in known.items()}
        self._has_other_parents |= lineage.differs(result.provenance, now)
        row.parents |= {run_id: finished for run_id, (_, finished) in known.items()}
        row.unused_parents |= lineage.unused_parents(run, result.provenance)

    def _decide_among(
        self, row: Row, label: str, by_trial: list[list[ScoredRun | None]]
    ) -> Sequence[Selection | None]:
        """Chooses one setting for all these trials.

        Nothing is selected if a run is missing: choosing among the rest would change the budget.
        """
        present = [[scored_run for scored_run in trial if scored_run] for trial in by_trial]
        chosen = None
        if present == by_trial:
            chosen = decide(self._plan, self._criteria, row.rule, present)
            is_unscored = chosen is None or any(math.isnan(each.value) for each in chosen)
            if is_unscored and label not in row.unscored:
                row.unscored.append(label)
        return chosen or [None] * len(by_trial)


def _per_trial(choose: _Choose, by_trial: Sequence[Sequence[ScoredRun]]) -> list[Selection] | None:
    [scored_runs] = by_trial
    winner = choose([scored_run.scores for scored_run in scored_runs])
    return None if winner is None else [scored_runs[winner[0]].at(winner[1])]


def _across_trials(
    choose: _Choose, by_trial: Sequence[Sequence[ScoredRun]]
) -> list[Selection] | None:
    """Takes each run's best step, and chooses the setting with the best mean over trials."""
    best_steps: list[list[Selection]] = []
    means: list[dict[int, float]] = []
    for scored_runs in zip(*by_trial, strict=True):
        best = [(e, winner[1]) for e in scored_runs if (winner := choose([e.scores]))]
        if len(best) == len(scored_runs):
            best_steps.append([scored_run.at(step) for scored_run, step in best])
            means.append({0: fmean(scored_run.scores[step] for scored_run, step in best)})
    overall = choose(means) if means else None
    return None if overall is None else best_steps[overall[0]]
