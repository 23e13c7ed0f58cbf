"""What `data describe` finds in any dataset's examples."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from dgbench import names
from dgbench.api.dataset import Dataset, Finding, checked_examples
from dgbench.api.images import Images
from dgbench.api.inputs import Inputs

#: An imbalance is reported if the largest count is at least this many times the smallest.
IMBALANCE = 3


def findings(
    dataset: Dataset, trial: int, counts: Mapping[str, Mapping[str, int]]
) -> list[Finding]:
    """`counts` has the number of examples by domain and class, for exactly labelled domains."""
    return [*_count_findings(counts), *duplicates(dataset, trial), *dataset.findings()]


def _count_findings(counts: Mapping[str, Mapping[str, int]]) -> Iterator[Finding]:
    by_class: Counter[str] = Counter()
    for each in counts.values():
        by_class.update(each)
    by_domain = {domain: sum(each.values()) for domain, each in counts.items()}
    for kind, totals in [("class", +by_class), ("domain", by_domain)]:
        most, least = max(totals, key=totals.__getitem__), min(totals, key=totals.__getitem__)
        if (ratio := totals[most] / totals[least]) >= IMBALANCE:
            text = f"The {kind} {most} has {ratio:,.1f} times as many examples as {least}."
            if kind == "class":
                text += " Accuracy favours the common ones; balanced-accuracy and auroc do not."
            yield Finding(f"{kind}-imbalance", text)
    absent = {d: [name for name, n in each.items() if not n] for d, each in counts.items()}
    if lacking := [f"{d} ({names.listing(each, 5)})" for d, each in absent.items() if each]:
        yield Finding("absent-classes", f"Domains that lack classes: {names.listing(lacking, 12)}.")


def duplicates(dataset: Dataset, trial: int) -> Iterator[Finding]:
    by_row = [_hashes(checked_examples(dataset, domain, trial).x) for domain in dataset.domains]
    hashes = [np.unique(each) for each in by_row]
    every = np.concatenate(hashes)
    # Rows with only a few discrete columns repeat by chance, both within and across domains.
    are_rare = len(every) > 0.95 * sum(map(len, by_row))
    domain_of = np.repeat(np.arange(len(hashes)), [len(each) for each in hashes])
    order = np.argsort(every, kind="stable")
    is_repeat = np.diff(every[order]) == 0
    pairs = itertools.compress(itertools.pairwise(domain_of[order].tolist()), is_repeat)
    if shared := Counter(pairs).most_common():
        between = (f"{dataset.domains[a]} and {dataset.domains[b]} ({n:,})" for (a, b), n in shared)
        total = len(np.unique(every[order][1:][is_repeat]))
        text = (
            f"Identical inputs in several domains: {total:,}, as in {names.listing(between, 5)}. "
            "If they are copies, targets are not unseen."
        )
        yield Finding("duplicates", text, serious=are_rare)


def _hashes(x: Inputs) -> NDArray[np.uint64]:
    rows = x.digests if isinstance(x, Images) else x
    joined = b"".join(hashlib.blake2b(row.data, digest_size=8).digest() for row in rows)
    return np.frombuffer(joined, np.uint64)
