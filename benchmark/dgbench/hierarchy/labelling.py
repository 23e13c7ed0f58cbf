"""Which labels a sweep may use: a dataset's own hierarchy, and the one that a file lays over it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dgbench import names
from dgbench.api.dataset import Dataset
from dgbench.api.hierarchy import checked_groups
from dgbench.api.options import Options
from dgbench.errors import InputError, under_key


class HierarchyTable(Options):
    """A `[hierarchy.DATASET]` table."""

    groups: dict[str, Any] | None = None
    coarse: list[str] | str | None = None
    exact: list[str] | str | None = None


@dataclass(frozen=True)
class Labelling:
    #: Each group's classes, in the order of their first classes. Empty without a hierarchy.
    groups: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    coarse: tuple[str, ...] = ()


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
