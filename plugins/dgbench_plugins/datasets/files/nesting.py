"""Telling from a tree's shape that its classes lie deeper than in DOMAIN/CLASS/FILE."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import dgbench as dg

#: The names of the folders that lead to a file.
Place: TypeAlias = tuple[str, ...]


@dataclass(frozen=True)
class Nesting:
    #: The folders that would be read as classes, and the domains that they are in.
    outer: list[str]
    domains: list[str]
    #: The folders inside them that look like classes, and how many levels further down they are.
    inner: list[str]
    depth: int

    def __str__(self) -> str:
        return (
            f"{dg.listing(self.outer, 8)} (in {dg.listing(self.domains, 4)}) may not be classes, "
            f"as the folders inside look like classes themselves: {dg.listing(self.inner, 8)}"
        )


def folders_of(files: Iterable[str], top: Path) -> list[Place]:
    """Each file's place below `top`."""
    start = len(str(top)) + 1
    return [tuple(file[start:].split(os.sep)[:-1]) for file in files]  # noqa: PTH206 (for speed)


def classes_further_down(places: Iterable[Place]) -> Nesting | None:
    """Finds class folders whose subfolders recur as classes do. A place starts with its domain.

    A class may have subfolders of its own, such as one for each patient. Their names are not those
    of classes, and do not recur both in other classes and in other domains.
    """
    below = defaultdict(list)
    for domain, outer, *rest in sorted(set(places)):
        below[domain, outer].append(rest)
    branches = {folder: _first_branching(rests) for folder, rests in below.items()}
    homes = defaultdict(list)
    for folder, (_, names) in branches.items():
        for name in names:
            homes[name.casefold()].append(folder)
    like_classes = {outer.casefold() for _, outer in below} | {
        name
        for name, folders in homes.items()
        if all(len(set(level)) > 1 for level in zip(*folders, strict=True))
    }
    suspects = {}
    for folder, (_, names) in branches.items():
        recurring = [name for name in names if name.casefold() in like_classes]
        if len(recurring) >= max(2, len(names) / 2):
            suspects[folder] = recurring
    if not suspects:
        return None
    return Nesting(
        outer=sorted({outer for _, outer in suspects}),
        domains=sorted({domain for domain, _ in suspects}),
        inner=sorted({name for names in suspects.values() for name in names}),
        depth=min(branches[folder][0] for folder in suspects),
    )


def _first_branching(paths: list[list[str]]) -> tuple[int, set[str]]:
    """The first level, from 1, at which the paths part, and their names there."""
    for level in range(max(map(len, paths))):
        if len(names := {path[level] for path in paths if len(path) > level}) > 1:
            return level + 1, names
    return 0, set()
