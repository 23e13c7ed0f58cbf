"""Narrowing a launched sweep to some of its datasets, targets, algorithms, trials or candidates."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dgbench import names
from dgbench.caller import flag, flag_key, under_flag
from dgbench.errors import InputError
from dgbench.planning.plan import AlgorithmPlan, DatasetPlan, Plan, Settings


@dataclass(frozen=True)
class Omitted:
    """What narrowing left out. The tests and their notes have to account for it."""

    datasets: Sequence[str] = ()
    #: `targets` and `algorithms` are keyed by the label of a dataset that was kept.
    targets: Mapping[str, Sequence[str]] = field(default_factory=dict)
    algorithms: Mapping[str, tuple[AlgorithmPlan, ...]] = field(default_factory=dict)


def omitted(whole: Plan, part: Plan) -> Omitted:
    before, targets, algorithms = {d.label: d for d in whole.datasets}, {}, {}
    for dataset in part.datasets:
        original = before.pop(dataset.label)
        kept = {target.label for target in dataset.targets[0]}
        targets[dataset.label] = [t.label for t in original.targets[0] if t.label not in kept]
        kept = {algorithm.label for algorithm in dataset.algorithms}
        algorithms[dataset.label] = tuple(a for a in original.algorithms if a.label not in kept)
    return Omitted(list(before), targets, algorithms)


def narrowed(
    plan: Plan, datasets: Sequence[str], targets: Sequence[str], algorithms: Sequence[str] = ()
) -> Plan:
    """Keeps only the named datasets, targets and algorithms. An empty list keeps all.

    A dataset that has none of the targets, or none of the algorithms, is left out.
    """
    kept = list(plan.datasets)
    if datasets:
        with under_flag("dataset"):
            wanted = {names.match(name, [d.label for d in kept], "dataset") for name in datasets}
        kept = [dataset for dataset in kept if dataset.label in wanted]
    if targets:
        known = dict.fromkeys(target.label for dataset in kept for target in dataset.targets[0])
        with under_flag("target"):
            wanted = {names.match(name, known, "target") for name in targets}
        kept = [_with_targets(dataset, wanted) for dataset in kept]
    if algorithms:
        kept = [dataset for dataset in kept if dataset.targets[0]]
        known = dict.fromkeys(a.label for dataset in kept for a in dataset.algorithms)
        with under_flag("algorithm"):
            wanted = {names.match(name, known, "algorithm") for name in algorithms}
        kept = [_with_algorithms(dataset, wanted) for dataset in kept]
    left = tuple(
        _with_fitting_settings(dataset, plan.candidates)
        for dataset in kept
        if dataset.targets[0] and dataset.algorithms
    )
    return plan.model_copy(update={"datasets": left})


def beginning(plan: Plan, trials: int | None, candidates: int | None) -> Plan:
    """Keeps the first trials and candidates, which are what a smaller sweep would have drawn."""
    trials, candidates = trials or plan.trials, candidates or plan.candidates
    for noun, asked, has in [
        ("trial", trials, plan.trials),
        ("candidate", candidates, plan.candidates),
    ]:
        if asked > has:
            raise InputError(
                f"{plan.origin.name} has only {names.count(has, noun)}", flag_key(f"{noun}s")
            )
    datasets = tuple(_truncated(dataset, trials, candidates) for dataset in plan.datasets)
    if candidates < plan.candidates:
        datasets = tuple(_with_a_note_on_refined_rows(each, candidates) for each in datasets)
    return plan.model_copy(
        update={"datasets": datasets, "trials": trials, "candidates": candidates}
    )


def _with_a_note_on_refined_rows(dataset: DatasetPlan, candidates: int) -> DatasetPlan:
    note = (
        f"made from the first {names.count(candidates, 'candidate')} alone. Such runs come "
        f"only from a launch with {flag('set', f'candidates={candidates}')}"
    )
    rows = tuple(
        row.model_copy(update={"notes": (*row.notes, note)}) if row.refines else row
        for row in dataset.algorithms
    )
    return dataset.model_copy(update={"algorithms": rows})


def _truncated(dataset: DatasetPlan, trials: int, candidates: int) -> DatasetPlan:
    by_trial = {"components": dataset.components[:trials], "targets": dataset.targets[:trials]}
    return _with_fitting_settings(dataset.model_copy(update=by_trial), candidates)


def _with_fitting_settings(dataset: DatasetPlan, candidates: int) -> DatasetPlan:
    """Keeps the settings of the dataset's trials and targets, and of the first candidates."""

    def fitted(row: AlgorithmPlan) -> AlgorithmPlan:
        if row.refines:
            row = row.with_base(fitted(row.refines.base))
            return row.model_copy(update={"settings": row.settings[: len(dataset.targets)]})
        size = candidates * row.grid_size
        own: dict[str, dict[int, Settings]] = defaultdict(dict)
        for trial, targets in enumerate(dataset.targets):
            for draw in (target.draw for target in targets if target.draw):
                own[draw][trial] = row.settings_of(trial, draw)[:size]
        settings = tuple(
            row.settings_of(trial, targets[0].draw)[:size]
            for trial, targets in enumerate(dataset.targets)
        )
        return row.model_copy(update={"settings": settings, "own_settings": dict(own)})

    return dataset.model_copy(update={"algorithms": tuple(map(fitted, dataset.algorithms))})


def _with_targets(dataset: DatasetPlan, labels: set[str]) -> DatasetPlan:
    targets = tuple(tuple(t for t in trial if t.label in labels) for trial in dataset.targets)
    return dataset.model_copy(update={"targets": targets})


def _with_algorithms(dataset: DatasetPlan, wanted: set[str]) -> DatasetPlan:
    kept = tuple(algorithm for algorithm in dataset.algorithms if algorithm.label in wanted)
    return dataset.model_copy(update={"algorithms": kept})
