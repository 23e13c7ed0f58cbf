"""Finds the finished part of a pilot, and reads it as the planned sweep would be scored."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, product
from statistics import fmean
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from dgbench.planning.plan import AlgorithmPlan, DatasetPlan, Plan, Target, holdouts
from dgbench.selection import ranking, scope, selector
from dgbench.selection.criteria import Criteria, load_criteria
from dgbench.selection.selector import Finished, Row
from dgbench.significance.difference import Floats
from dgbench.significance.limits import FEWEST_TRIALS
from dgbench.store import Store
from dgbench.store.runs import FINISHED

#: The labels of a dataset and of one of its targets.
Column: TypeAlias = tuple[str, str]

#: The fewest trials that show any noise.
FEWEST_PILOT_TRIALS = 2
#: How many runs are read for the time of a row whose scores are not read.
_TIMED_RUNS = 8


@dataclass(frozen=True)
class Searches:
    """One row's results. Both arrays are columns × trials × candidates."""

    #: The candidate's place in the rule's order, from 0. Infinite if it has no checkpoint.
    places: Floats
    #: Its score on the target.
    scores: Floats


@dataclass(frozen=True)
class Pilot:
    #: With only the planned sweep's datasets and targets.
    plan: Plan
    criteria: Criteria
    trials: int
    candidates: int
    rows: dict[str, Searches]
    #: The mean recorded time of a run, by dataset and row.
    seconds: dict[tuple[str, str], float]
    is_outdated: bool
    #: Whether these are runs of the planned sweep itself.
    is_own: bool

    @property
    def refined(self) -> set[str]:
        """The rows that are made from a whole search, and so cannot be replayed with less."""
        return {row.label for each in self.plan.datasets for row in each.algorithms if row.refines}

    @property
    def columns(self) -> list[Column]:
        return columns_of(self.plan)


def columns_of(plan: Plan) -> list[Column]:
    return [(dataset.label, t.label) for dataset in plan.datasets for t in dataset.targets[0]]


def labels_of(plan: Plan) -> list[str]:
    return list(dict.fromkeys(a.label for dataset in plan.datasets for a in dataset.algorithms))


def read_pilot(
    pilot: Plan,
    planned: Plan,
    store: Store,
    first_rows: Sequence[str],
    most_runs: float = math.inf,
    classes: Sequence[type] = (),
) -> Pilot | None:
    """None if no row has two finished trials. The two sweeps must have a column in common.

    The `first_rows` decide which trials and candidates are used. Other rows, and trials beyond the
    first few, are read only as far as `most_runs` allows.
    """
    is_own, pilot = pilot is planned, _scored_like(pilot, planned)
    order = [row for row in dict.fromkeys([*first_rows, *labels_of(pilot)]) if _has(pilot, row)]
    depths = _finished_candidates(pilot, store, order, max(2, len(first_rows)), most_runs)
    if not depths:
        return None
    trials, candidates, labels = _largest_block(depths, first_rows)
    criteria = load_criteria(pilot, [pilot.first_rule], pilot.select_metric, classes)
    block = scope.beginning(pilot.only(labels), trials[-1] + 1, candidates)
    read = selector.reader(store, criteria)
    rows = selector.select(block, criteria, read, keep_scored_runs=True)
    found = {
        label: _searches(block, criteria, [row for row in rows if row.algorithm.label == label])
        for label in labels
    }
    # A damaged result, or a search in which every run diverged, leaves a trial without a score.
    whole = {label: _scored_trials(each) for label, each in found.items()}
    kept = np.ones(block.trials, dtype=bool)
    for label, is_scored in whole.items():
        if (kept & is_scored).sum() >= FEWEST_PILOT_TRIALS:
            kept &= is_scored
        else:
            del found[label]
    if not found:
        return None
    return Pilot(
        plan=pilot,
        criteria=criteria,
        trials=int(kept.sum()),
        candidates=candidates,
        rows={k: Searches(v.places[:, kept], v.scores[:, kept]) for k, v in found.items()},
        seconds=_seconds(pilot, store, rows),
        is_outdated=any(row.code_changes for row in rows),
        is_own=is_own,
    )


def _scored_like(pilot: Plan, planned: Plan) -> Plan:
    """With the planned sweep's columns and metric, and its rule if the pilot has the runs."""
    wanted, rule = set(columns_of(planned)), planned.first_rule
    shared = {dataset for dataset, _ in wanted.intersection(columns_of(pilot))}
    needs_more = any(t.extra_runs.get(rule) for d in planned.datasets for t in d.targets[0])
    chooser = pilot if needs_more and pilot.rules.get(rule) != planned.rules[rule] else planned
    rule = chooser.first_rule

    def narrowed(dataset: DatasetPlan) -> DatasetPlan:
        def for_the_rule(target: Target) -> Target:
            return target.model_copy(update={"extra_runs": {rule: target.extra_runs.get(rule, ())}})

        targets = tuple(
            tuple(for_the_rule(t) for t in trial if (dataset.label, t.label) in wanted)
            for trial in dataset.targets
        )
        return dataset.model_copy(update={"targets": targets})

    return pilot.model_copy(
        update={
            "origin": planned.named(pilot.origin.name).origin,
            "datasets": tuple(narrowed(each) for each in pilot.datasets if each.label in shared),
            "rules": {rule: chooser.rules[rule]},
            "rule_plugins": chooser.rule_plugins,
            "plugin_files": tuple(dict.fromkeys([*planned.plugin_files, *chooser.plugin_files])),
            "select_metric": planned.select_metric,
            "metric_plugins": planned.metric_plugins,
            "score_target": planned.score_target,
        }
    )


def _has(plan: Plan, label: str) -> bool:
    return all(any(a.label == label for a in dataset.algorithms) for dataset in plan.datasets)


def _finished_candidates(
    plan: Plan, store: Store, labels: Sequence[str], fewest_rows: int, most_runs: float
) -> dict[str, list[int]]:
    """For each row that has begun, how many of each trial's first candidates have finished."""
    found: dict[str, list[int]] = {}
    runs, trials = 0, plan.trials
    for label in labels:
        if len(found) >= fewest_rows and runs >= most_runs:
            break
        parts = [(d, a) for d in plan.datasets for a in d.algorithms if a.label == label]
        size = sum(len(holdouts(d.targets[0])) * a.grid_size for d, a in parts)
        depths: list[int] = []
        for trial in range(trials):
            has_enough = np.count_nonzero(depths) >= FEWEST_TRIALS
            if not found and has_enough and sum(depths) * size * fewest_rows >= most_runs:
                break
            depths.append(min(_depth(dataset, row, trial, store) for dataset, row in parts))
        if np.count_nonzero(depths) >= FEWEST_PILOT_TRIALS:
            found[label], trials = depths, len(depths)
            runs += sum(depths) * size
    return found


def _depth(dataset: DatasetPlan, row: AlgorithmPlan, trial: int, store: Store) -> int:
    settings = range(len(row.settings[trial]))
    for setting, holdout in product(settings, holdouts(dataset.targets[trial])):
        if store.runs.state(dataset.run(row, trial, setting, holdout).id) not in FINISHED:
            return setting // row.grid_size
    return len(row.trained.settings[trial]) // row.trained.grid_size


def _largest_block(
    depths: dict[str, list[int]], first_rows: Sequence[str]
) -> tuple[list[int], int, list[str]]:
    """The trials, the number of candidates and the rows to read, of which all runs have finished.

    It has as many candidates as the leading rows have in three trials, or else in two.
    """
    common = np.array(next(iter(depths.values())))
    for i, (label, each) in enumerate(depths.items()):
        both = np.minimum(common, each)
        if (i < 2 or label in first_rows) and np.count_nonzero(both) >= FEWEST_PILOT_TRIALS:
            common = both
    candidates = int(min(sorted(common[common > 0])[-FEWEST_TRIALS:]))
    trials = np.flatnonzero(common >= candidates).tolist()
    labels = [k for k, each in depths.items() if min(each[t] for t in trials) >= candidates]
    return trials, candidates, labels


def _searches(plan: Plan, criteria: Criteria, rows: Sequence[Row]) -> Searches:
    columns = [by_trial for row in rows for by_trial in row.scored_runs.values()]
    shape = len(columns), plan.trials, plan.candidates
    places, scores = np.full(shape, np.inf), np.full(shape, np.nan)
    for (column, by_trial), trials in product(enumerate(columns), ranking.searches(plan)):
        order = ranking.ranked(plan, criteria, plan.first_rule, [by_trial[t] for t in trials])
        for place, chosen in enumerate(order):
            places[column, trials, chosen[0].candidate] = place
            scores[column, trials, chosen[0].candidate] = [each.value for each in chosen]
    return Searches(places, scores)


def _scored_trials(searches: Searches) -> NDArray[np.bool_]:
    best = np.take_along_axis(searches.scores, searches.places.argmin(axis=2, keepdims=True), 2)
    return np.asarray(np.isfinite(best).all(axis=(0, 2)))


def _seconds(plan: Plan, store: Store, rows: Sequence[Row]) -> dict[tuple[str, str], float]:
    finished = {(r.dataset.label, r.algorithm.label): [*r.finished.values()] for r in rows}
    for dataset in plan.datasets:
        for row in (a for a in dataset.with_bases if (dataset.label, a.label) not in finished):
            # Candidates differ in time, as by their batch size, and targets hardly do.
            searches = product(range(plan.trials), range(len(row.settings[0])))
            runs = [
                dataset.run(row, trial, setting, dataset.targets[trial][0].holdout())
                for trial, setting in islice(searches, _TIMED_RUNS)
                if setting < len(row.settings[trial])
            ]
            results = (store.runs.result(r.id, ()) for r in runs if not store.runs.fault(r.id))
            finished[dataset.label, row.label] = [Finished.of(r.provenance) for r in results if r]
    times = {k: [r.seconds for r in v if math.isfinite(r.seconds)] for k, v in finished.items()}
    return {key: fmean(each) for key, each in times.items() if each}
