"""Finding domains whose classes the others lack, as when one site codes its labels otherwise."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import dgbench as dg

#: Classes that one domain has alone are serious from this share of its examples.
_SERIOUS_SHARE = 0.02
#: Rarer ones are named if chance would put them in one domain less often than this.
_CHANCE = 0.001
_ADVICE = "If they are other names for the same classes, rename them."


def unshared_classes(
    labels: Mapping[str, NDArray[Any]], classes: Sequence[str]
) -> Iterator[dg.Finding]:
    """`labels` is by domain."""

    def named(numbers: set[int]) -> str:
        return dg.listing((repr(classes[i]) for i in sorted(numbers)), 4)

    held = {domain: set(np.unique(y).tolist()) for domain, y in labels.items()}
    if len(islands := _islands(held)) > 1:
        where = (f"{dg.listing(domains, 4)} ({named(its)})" for domains, its in islands)
        text = f"Domains that have no class in common with the rest: {dg.listing(where, 4)}."
        yield dg.Finding("unshared-classes", text, True, _ADVICE)
        return
    holders = Counter(number for each in held.values() for number in each)
    lone, is_serious, total = [], False, sum(map(len, labels.values()))
    for domain, y in labels.items() if len(labels) > 1 else ():
        if not (own := {number for number in held[domain] if holders[number] == 1}):
            continue
        counts = np.bincount(y)[list(own)]
        if (share := counts.sum() / len(y)) >= _SERIOUS_SHARE:
            lone.append(f"{domain} ({named(own)}; {share:.0%} of its examples)")
            is_serious = True
        elif (len(y) / total) ** (counts.max() - 1) < _CHANCE:
            lone.append(f"{domain} ({named(own)}; {dg.count(counts.sum(), 'example')})")
    if lone:
        text = (
            f"Classes that only one domain has: {dg.listing(lone, 5)}. A model cannot learn them "
            "when that domain is held out."
        )
        yield dg.Finding("unshared-classes", text, is_serious, _ADVICE)


def _islands(held: Mapping[str, set[int]]) -> list[tuple[list[str], set[int]]]:
    """The sets of domains that common classes link, each with its classes.

    A domain with a single class, such as one patient, says nothing about how labels are coded.
    """
    islands: list[tuple[list[str], set[int]]] = []
    for domain, classes in held.items():
        if len(classes) > 1:
            linked = [each for each in islands if not classes.isdisjoint(each[1])]
            islands = [each for each in islands if classes.isdisjoint(each[1])]
            domains = [*(name for names, _ in linked for name in names), domain]
            islands.append((domains, classes.union(*(its for _, its in linked))))
    return islands
