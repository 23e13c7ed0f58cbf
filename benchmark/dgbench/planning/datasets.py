"""Opening a dataset, and deciding which of its domains are held out."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import get_args

import numpy as np
import platformdirs

from dgbench import names
from dgbench.api.dataset import Dataset, TaskKind, checked_examples, out_size
from dgbench.api.options import Options
from dgbench.api.selection import Domains, ExtraRun, SelectionRule
from dgbench.errors import InputError, blaming, under_key
from dgbench.hierarchy.labelling import check_declared, labelling_of
from dgbench.hierarchy.requirements import check_target
from dgbench.planning.hold_out import Column
from dgbench.planning.plan import Target, roles


def data_folder(data_dir: str | None) -> Path:
    return Path(data_dir or platformdirs.user_cache_path("dgbench"))


def open_dataset(cls: type[Dataset], options: Options, data_dir: str | None) -> Dataset:
    """Creates and prepares a dataset, and checks what it declares."""
    dataset = cls(options, data_folder(data_dir))
    dataset.prepare()
    for attribute in ("domains", "classes", "input_shape", "backbone"):
        if not hasattr(dataset, attribute):
            raise InputError(f"it does not set `{attribute}`")
    if dataset.task not in get_args(TaskKind) and len(dataset.classes) == 1:
        raise InputError(names.unknown(str(dataset.task), get_args(TaskKind), "task"))
    if regresses := dataset.task == "regression":
        if isinstance(dataset.classes, str) or len(dataset.classes) != 1:
            raise InputError("in regression, its `classes` should hold one name, the label's")
        if dataset.class_groups or dataset.coarse_domains or dataset.subgroups:
            raise InputError("label hierarchies and subgroups need classes; a regression has none")
    for attribute in ("domains",) if regresses else ("domains", "classes"):
        declared = list(getattr(dataset, attribute))
        if len({name for name in declared if isinstance(name, str)}) < max(len(declared), 2):
            raise InputError(f"its `{attribute}` should be two or more different strings")
    if not isinstance(dataset.input_shape, Sequence):
        raise InputError(f"its `input_shape` should be a tuple, such as ({dataset.input_shape},)")
    if (values := dataset.exported_labels) is not None and len({*values}) != len(dataset.classes):
        raise InputError("its `exported_labels` should have a different value for each class")
    if isinstance(dataset.table_notes, str):
        raise InputError("its `table_notes` should be a list of sentences, and not one string")
    check_declared(dataset)
    return dataset


def card(cls: type[Dataset]) -> str:
    """A dataset's docstring, followed by those of the datasets that it is a variant of."""
    family = [base for base in cls.__mro__ if issubclass(base, Dataset) and base is not Dataset]
    return "\n\n".join(inspect.cleandoc(base.__doc__) for base in family if base.__doc__)


def class_counts(dataset: Dataset, trial: int) -> dict[str, dict[str, int]]:
    """Counts examples by domain and class, or by group for a domain with coarse labels only."""
    counts, labelling = {}, labelling_of(dataset)
    for domain in dataset.domains:
        labels = checked_examples(dataset, domain, trial).y
        numbers = np.bincount(labels, minlength=len(dataset.classes)).tolist()
        counts[domain] = dict(zip(dataset.classes, numbers, strict=True))
    return counts | {
        domain: labelling.counts_by_group(counts[domain]) for domain in labelling.coarse
    }


def sources_without(typed: Sequence[str], dataset: Dataset, trial: int) -> list[str]:
    """The exactly labelled domains that remain when `typed` are held out.

    Each name is a domain, or a target that the dataset draws.
    """
    known: dict[str, Sequence[str]] = {domain: [domain] for domain in dataset.domains}
    if not all(names.find(name, known) for name in typed):
        known = {**dataset.targets(trial), **known}
    held_out = {domain for name in typed for domain in known[names.match(name, known, "target")]}
    held_out.update(dataset.coarse_domains)
    if held_out.issuperset(dataset.domains):
        raise InputError("holding out all of these leaves no source domain")
    return [domain for domain in dataset.domains if domain not in held_out]


def chosen_targets(
    typed: Sequence[str | list[str]], datasets: Mapping[str, Dataset]
) -> dict[str, dict[str, list[str]]]:
    """Matches each of a sweep's `targets` to the datasets that have its domains."""
    chosen: dict[str, dict[str, list[str]]] = {label: {} for label in datasets}
    every_domain = dict.fromkeys(d for dataset in datasets.values() for d in dataset.domains)
    for entry in typed:
        group = [entry] if isinstance(entry, str) else entry
        for name in group:
            if not any(names.find(name, dataset.domains) for dataset in datasets.values()):
                raise InputError(names.unknown(name, every_domain, "domain"))
        owners = {
            label: dataset
            for label, dataset in datasets.items()
            if all(names.find(name, dataset.domains) for name in group)
        }
        if not owners:
            raise InputError(f"no single dataset has all of {names.listing(group)}")
        for label, dataset in owners.items():
            meant = {names.match(name, dataset.domains, "domain") for name in group}
            domains = [domain for domain in dataset.domains if domain in meant]
            if len(domains) < len(group) or "+".join(domains) in chosen[label]:
                raise InputError(f"{'+'.join(domains)} is listed twice")
            allowed = dataset.allowed_targets or dataset.domains
            if not meant <= set(allowed):
                raise InputError(f"the targets of {label} can only be {names.listing(allowed)}")
            chosen[label]["+".join(domains)] = domains
    for label, targets in chosen.items():
        if not targets:
            domains_text = names.listing(datasets[label].domains)
            raise InputError(f"no target is a domain of {label}; add one of {domains_text}")
    return chosen


def plan_target(
    column: Column,
    dataset: Dataset,
    rules: Mapping[str, SelectionRule],
    coarse: Collection[str] = (),
) -> Target:
    label, domains, unused = column
    with under_key("targets"):
        if not domains:
            raise InputError(f"{label} holds out no domain")
        targets = tuple(names.match(domain, dataset.domains, "domain") for domain in domains)
        split = roles(dataset.domains, targets, coarse, unused)
        check_target(label, split, dataset.coarse_domains)
        if not split.sources:
            raise InputError(f"holding out {label} leaves no source domain to train on")
    with under_key("rules"):
        extra = {name: extra_runs(name, rule, split) for name, rule in rules.items()}
    return Target(
        label=label, domains=targets, extra_runs=extra, coarse=split.coarse, unused=unused
    )


def extra_runs(name: str, rule: SelectionRule, domains: Domains) -> tuple[ExtraRun, ...]:
    with blaming(f"{name}, with the target {'+'.join(domains.targets)}"):
        requests = tuple(rule.extra_runs(domains))
        for request in requests:
            if not set(request.hold_out) - set(domains.coarse) < set(domains.sources):
                raise InputError("an extra run can hold out only sources, and not all of them")
            if request.fold and not (0 <= request.fold[0] < request.fold[1] > 1):
                raise InputError(f"{request.fold} is not a fold k of K, with 0 <= k < K and K > 1")
    return requests


def check_folds(dataset: Dataset, trial: int, targets: Sequence[Target]) -> None:
    """Checks that every source domain has at least one example for each fold."""
    most: dict[str, tuple[int, str]] = {}
    for target in targets:
        for rule, requests in target.extra_runs.items():
            for held_out, folds in {(r.hold_out, r.fold[1]) for r in requests if r.fold}:
                for domain in set(dataset.domains) - {*target.domains, *target.unused, *held_out}:
                    most[domain] = max(most.get(domain, (0, "")), (folds, rule))
    for domain, (folds, rule) in sorted(most.items()):
        examples = checked_examples(dataset, domain, trial)
        size = len(examples.y if examples.unit is None else np.unique(examples.unit))
        noun = "training example" if examples.unit is None else "training group"
        size -= out_size(size) if examples.out is None else int(examples.out.sum())
        if folds > size:
            raise InputError(
                f"{rule} asks for {folds:,} folds, but {domain} has only {names.count(size, noun)}"
            )
