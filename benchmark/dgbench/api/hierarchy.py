"""Groups of classes, and the domains in which only an example's group is known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dgbench import names
from dgbench.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Hierarchy:
    #: Each class's group. Groups are numbered in the order of their first classes.
    group_of: tuple[int, ...]
    #: The domains whose exact labels are unknown or hidden.
    coarse_domains: tuple[str, ...]

    @property
    def n_groups(self) -> int:
        return max(self.group_of) + 1

    @property
    def members(self) -> list[list[int]]:
        """Each group's classes."""
        members: list[list[int]] = [[] for _ in range(self.n_groups)]
        for label, group in enumerate(self.group_of):
            members[group].append(label)
        return members

    def group_logits(self, logits: "Tensor") -> "Tensor":
        """Turns class logits into group logits, so that p(z|x) is the sum of the group's p(y|x)."""
        by_group = logits.new_empty((len(logits), self.n_groups))  # tables must not import torch
        for group, labels in enumerate(self.members):
            by_group[:, group] = logits[:, labels].logsumexp(dim=1)
        return by_group


def checked_groups(
    groups: Mapping[str, Sequence[object]], classes: Sequence[str]
) -> dict[str, tuple[int, ...]]:
    """Each group's classes by position, or an error unless the groups partition the classes."""
    position = {name: i for i, name in enumerate(classes)}
    owners: dict[str, str] = {}
    found = {}
    for group, typed in groups.items():
        if isinstance(typed, str) or not isinstance(typed, Sequence) or not typed:
            raise InputError(f"the group {group} should be a list of one or more classes")
        members = [
            n if (n := str(t)) in position else names.match(n, classes, "class") for t in typed
        ]
        for name in members:
            if owners.setdefault(name, group) != group:
                raise InputError(f"the class {name} is in two groups: {owners[name]} and {group}")
        found[group] = tuple(sorted({position[name] for name in members}))
    if strays := [name for name in classes if name not in owners]:
        raise InputError(f"each class needs a group, and none has {names.listing(strays)}")
    if len(found) < 2:
        raise InputError("there is a single group, so a coarse label would say nothing")
    return found
