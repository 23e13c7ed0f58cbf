"""Narrowing a launched sweep to some of its datasets, targets, algorithms, trials or candidates."""

from collections.abc import Sequence

from dgbench import names
from dgbench.errors import InputError, under_key
from dgbench.planning.plan import DatasetPlan, Plan


def narrowed(
    plan: Plan, datasets: Sequence[str], targets: Sequence[str], algorithms: Sequence[str] = ()
) -> Plan:
    """An empty list keeps all. A dataset that has none of the targets is left out."""
    kept = list(plan.datasets)
    if datasets:
        with under_key("--dataset"):
            wanted = {names.match(name, [d.label for d in kept], "dataset") for name in datasets}
        kept = [dataset for dataset in kept if dataset.label in wanted]
    if targets:
        known = dict.fromkeys(target.label for dataset in kept for target in dataset.targets[0])
        with under_key("--target"):
            wanted = {names.match(name, known, "target") for name in targets}
        kept = [_with_targets(dataset, wanted) for dataset in kept]
    if algorithms:
        with under_key("--algorithm"):
            kept = [_with_algorithms(dataset, algorithms) for dataset in kept]
    return plan.model_copy(update={"datasets": tuple(d for d in kept if d.targets[0])})


def beginning(plan: Plan, trials: int | None, candidates: int | None) -> Plan:
    """The plan that the sweep would have had with fewer of each, since no draw depends on them."""
    trials, candidates = trials or plan.trials, candidates or plan.candidates
    for noun, asked, has in [
        ("trial", trials, plan.trials),
        ("candidate", candidates, plan.candidates),
    ]:
        if asked > has:
            raise InputError(f"{plan.origin.name} has only {names.count(has, noun)}", f"--{noun}s")
    datasets = tuple(_beginning_of(dataset, trials, candidates) for dataset in plan.datasets)
    return plan.model_copy(
        update={"datasets": datasets, "trials": trials, "candidates": candidates}
    )


def _beginning_of(dataset: DatasetPlan, trials: int, candidates: int) -> DatasetPlan:
    algorithms = tuple(
        a.model_copy(
            update={"settings": tuple(s[: candidates * a.grid_size] for s in a.settings[:trials])}
        )
        for a in dataset.algorithms
    )
    by_trial = {"components": dataset.components[:trials], "targets": dataset.targets[:trials]}
    return dataset.model_copy(update={"algorithms": algorithms, **by_trial})


def _with_targets(dataset: DatasetPlan, labels: set[str]) -> DatasetPlan:
    targets = tuple(tuple(t for t in trial if t.label in labels) for trial in dataset.targets)
    return dataset.model_copy(update={"targets": targets})


def _with_algorithms(dataset: DatasetPlan, typed: Sequence[str]) -> DatasetPlan:
    labels = [algorithm.label for algorithm in dataset.algorithms]
    wanted = {names.match(name, labels, "algorithm") for name in typed}
    kept = tuple(algorithm for algorithm in dataset.algorithms if algorithm.label in wanted)
    return dataset.model_copy(update={"algorithms": kept})
