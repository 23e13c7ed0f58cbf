"""Checks that a sweep's rules, metric, algorithms and targets fit its label hierarchy."""

from collections.abc import Callable, Collection, Mapping, Sequence

from dgbench.api.metric import GROUP_SUMS
from dgbench.api.selection import Domains
from dgbench.errors import InputError
from dgbench.hierarchy.labelling import Labelling
from dgbench.hierarchy.sweep_table import heading


def check_reader(name: str, needs: Collection[str], dataset: str, labelling: Labelling) -> None:
    """Refuses a rule or metric that needs sums by group, if the dataset has no hierarchy."""
    if not labelling.groups and set(needs) & set(GROUP_SUMS):
        raise _no_hierarchy(name, dataset)


def check_algorithm(
    name: str, uses_hierarchy: bool, dataset: str, labelling: Labelling, runs: Sequence[Domains]
) -> None:
    if not uses_hierarchy or all(run.coarse for run in runs):
        return
    if not labelling.groups:
        raise _no_hierarchy(name, dataset)
    raise InputError(
        f"{name} needs a coarse source, but the hierarchy, targets and rules leave none in some "
        f"runs on {dataset}"
    )


def check_target(label: str, domains: Domains, without_exact_labels: Collection[str]) -> None:
    if unlabelled := [domain for domain in domains.targets if domain in without_exact_labels]:
        raise InputError(f"{unlabelled[0]} has coarse labels only, so it cannot be scored")
    if domains.coarse and not domains.sources:
        raise InputError(
            f"holding out {label} leaves no exact domain to learn the classes from; "
            "make more domains exact, or choose other `targets`"
        )


def check_exact_sources(
    dataset: str, counts: Mapping[str, Sequence[int]], has_probe: bool, warn: Callable[[str], None]
) -> None:
    """`counts` has the number of exactly labelled sources, by target and trial."""
    for target, by_trial in counts.items():
        if min(by_trial) < max(by_trial):
            warn(
                f"{dataset}, target {target}: the drawn targets leave from {min(by_trial)} "
                f"to {max(by_trial)} exact sources"
            )
        if has_probe and min(by_trial) < 2:
            raise InputError(
                f"the probe needs two or more exactly labelled sources, but {dataset} has only "
                f"one with the target {target}",
                "probe",
            )


def _no_hierarchy(name: str, dataset: str) -> InputError:
    return InputError(
        f"{name} needs a label hierarchy, and {dataset} has none; add one with {heading(dataset)}"
    )
