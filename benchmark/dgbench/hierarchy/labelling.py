"""Which labels a sweep may use: a dataset's own hierarchy, or the one in the sweep file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dgbench import names
from dgbench.api.dataset import Dataset
from dgbench.api.hierarchy import Hierarchy, checked_groups
from dgbench.errors import InputError, under_key
from dgbench.hierarchy.sweep_table import HierarchyTable


@dataclass(frozen=True)
class Labelling:
    #: The classes of each group. Groups are sorted by their first class. Empty without a hierarchy.
    groups: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    coarse: tuple[str, ...] = ()

    @property
    def word_for_sources(self) -> str:
        return "exactly labelled sources" if self.coarse else "source domains"

    def counts_by_group(self, by_class: Mapping[str, int]) -> dict[str, int]:
        """Counts for a coarse domain, where each label is the first class of a group."""
        numbers = list(by_class.values())
        return {name: numbers[members[0]] for name, members in self.groups.items()}


def check_declared(dataset: Dataset) -> None:
    """Raises InputError if the dataset's own hierarchy is invalid."""
    if not (dataset.class_groups or dataset.coarse_domains):
        return
    if not dataset.class_groups or not isinstance(dataset.class_groups, Mapping):
        raise InputError("its `class_groups` should map each group's name to a list of classes")
    if not set(dataset.coarse_domains) <= set(dataset.domains):
        raise InputError("its `coarse_domains` should be a list of some of its `domains`")
    labelling_of(dataset)


def hierarchy_of_run(
    groups: Mapping[str, tuple[int, ...]], coarse: tuple[str, ...]
) -> Hierarchy | None:
    if not groups:
        return None
    pairs = sorted((label, i) for i, members in enumerate(groups.values()) for label in members)
    return Hierarchy(group_of=tuple(group for _, group in pairs), coarse_domains=coarse)


def labelling_of(dataset: Dataset, table: HierarchyTable | None = None) -> Labelling:
    groups, coarse = dataset.class_groups, set(dataset.coarse_domains)
    if table:
        if table.groups is not None and coarse and table.groups != groups:
            raise InputError(
                "cannot be changed, since this dataset's own coarse domains have no other labels",
                "groups",
            )
        if table.groups is None and not groups:
            raise InputError("is required, since this dataset has none of its own", "groups")
        groups = groups if table.groups is None else table.groups
        coarse |= _marked_coarse(table, dataset)
    elif not groups:
        return Labelling()
    with under_key(*(["groups"] if table else [])):
        members = checked_groups(groups, dataset.classes)
    if coarse.issuperset(dataset.domains):
        raise InputError(
            "every domain is coarse, so there is no exact domain to learn classes from"
        )
    return Labelling(
        dict(sorted(members.items(), key=lambda item: item[1])),
        tuple(domain for domain in dataset.domains if domain in coarse),
    )


def _marked_coarse(table: HierarchyTable, dataset: Dataset) -> set[str]:
    def matched(key: str, typed: str | Sequence[str]) -> set[str]:
        typed = [typed] if isinstance(typed, str) else typed
        with under_key(key):
            return {names.match(name, dataset.domains, "domain") for name in typed}

    if (table.coarse is None) == (table.exact is None):
        raise InputError("needs either `coarse` or `exact`, a list of domains, and not both")
    if table.exact is None:
        return matched("coarse", table.coarse or [])
    exact = matched("exact", table.exact)
    if lacking := [domain for domain in dataset.coarse_domains if domain in exact]:
        raise InputError(f"this dataset has no exact labels for {names.listing(lacking)}", "exact")
    return set(dataset.domains) - exact
