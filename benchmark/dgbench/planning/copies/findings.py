"""The findings about copies: across domains, within a domain, and under several labels."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dgbench import names
from dgbench.api.dataset import Dataset, Finding
from dgbench.planning.copies.chance import outnumber
from dgbench.planning.copies.tally import Tally

#: Copies within a domain are serious from this share of its examples. Real data often have a few.
SERIOUS_SHARE = 0.02
_MOST_NAMED = 5
_BY_CHANCE = "Chance or blank rows can explain that."


def copies(dataset: Dataset, trial: int) -> Iterator[Finding]:
    tally = Tally(dataset, trial)
    if tally.has_repeats:
        yield from _across_domains(tally, dataset)
        yield from _within_domains(tally, dataset)
        yield from _under_several_labels(tally, dataset)


def _across_domains(tally: Tally, dataset: Dataset) -> Iterator[Finding]:
    """Each pair of domains is judged alone, so that repeats elsewhere cannot hide its copies."""
    first, second = tally.pairs()
    if not len(first):
        return
    width = len(dataset.domains)
    keys, pair = np.unique(tally.domain[first] * width + tally.domain[second], return_inverse=True)
    a, b = np.divmod(keys, width)
    bound = np.minimum(tally.most_by_chance[a], tally.most_by_chance[b])
    is_copied = np.bincount(pair, tally.is_telling[first]) > bound

    # Whatever the data, an input that two domains have 2k times between them is split k and k at
    # most half of the time. A copied domain has only such splits, with the same labels too.
    in_a, in_b = tally.count[first], tally.count[second]
    even = tally.by_domain(tally.count % 2 == 0)
    shared_as_even = (in_a + in_b + 1) % 2 - (in_a + 1) % 2 - (in_b + 1) % 2
    label_sum = np.bincount(tally.entry_of_row, tally.labels.astype(np.float32))  # exact sums
    halved = np.bincount(pair, (in_a == in_b) & (label_sum[first] == label_sum[second]))
    others = even[a] + even[b] + np.bincount(pair, shared_as_even) - halved
    is_copied |= outnumber(halved, others, tests=width * (width - 1) // 2)

    is_serious, shared = bool(is_copied.any()), np.bincount(pair)
    is_named = is_copied if is_serious else shared > 0
    between = (
        f"{dataset.domains[a[i]]} and {dataset.domains[b[i]]} ({shared[i]:,})"
        for i in _largest_first(shared, is_named)
    )
    inputs = tally.input[first[is_named[pair]]]
    text = (
        f"Identical inputs in several domains: {len(np.unique(inputs)):,}, as in "
        f"{names.listing(between, _MOST_NAMED)}. {_example(tally, tally.input == inputs[0])}"
    )
    text += "Columns with one value in each domain are not compared. " * tally.ignores_columns
    text += "If they are copies, targets are not unseen." if is_serious else _BY_CHANCE
    yield Finding("duplicates", text, is_serious)


def _within_domains(tally: Tally, dataset: Dataset) -> Iterator[Finding]:
    """Copies that share a unit stay in one split, and so count once."""
    units = [each.unit for each in tally.examples if each.unit is not None]
    has_units = len(units) == len(tally.examples)
    times = tally.variety(np.concatenate(units)) if has_units else tally.count
    repeats = tally.by_domain(times - 1)
    if not repeats.any():
        return
    is_copied = tally.by_domain((times > 1) & tally.is_telling) > tally.most_by_chance
    is_serious = is_copied & (
        tally.by_domain((times - 1) * tally.is_telling) >= SERIOUS_SHARE * tally.sizes
    )
    is_serious |= _has_favoured_count(tally, times) & (repeats >= SERIOUS_SHARE * tally.sizes)
    is_named = is_serious if is_serious.any() else repeats > 0
    where = (
        f"{dataset.domains[i]} ({repeats[i]:,} of {tally.sizes[i]:,})"
        for i in _largest_first(repeats, is_named)
    )
    text = (
        f"Examples that repeat the input of another in their domain: "
        f"{names.listing(where, _MOST_NAMED)}. "
        f"{_example(tally, _first_only((times > 1) & is_named[tally.domain]))}"
    )
    if is_serious.any():
        text += (
            "If they are copies, validation examples are also training examples, and selection "
            "rewards memorising. Remove the copies, or give them one group."
        )
    else:
        text += "They are too few to matter much." if is_copied.any() else _BY_CHANCE
    yield Finding("repeats", text, bool(is_serious.any()))


def _has_favoured_count(tally: Tally, times: NDArray[Any]) -> NDArray[np.bool_]:
    """By domain: whether many inputs occur exactly k times, as in a file that was joined to itself.

    Whatever the data, chance gives k no more often than k − 1 and k + 1 together. A planned
    experiment does, but the labels of its repeats vary.
    """
    width = int(times.max()) + 2
    keys, which, inputs = np.unique(tally.domain * width + times, False, True, True)
    with_one_label = np.bincount(which, tally.variety(tally.labels) == 1)
    has_next = np.diff(keys) == 1
    neighbours = np.append(inputs[1:] * has_next, 0) + np.append(0, inputs[:-1] * has_next)
    others = neighbours + inputs - with_one_label
    is_favoured = (keys % width > 1) & outnumber(with_one_label, others, tests=len(keys))
    return np.isin(np.arange(len(tally.sizes)), keys[is_favoured] // width)


def _under_several_labels(tally: Tally, dataset: Dataset) -> Iterator[Finding]:
    labels = tally.labels
    is_exact = np.array([domain not in dataset.coarse_domains for domain in dataset.domains])
    is_torn = (tally.variety(labels) > 1) & is_exact[tally.domain] & tally.is_telling
    torn = tally.by_domain(is_torn)
    if not (is_named := torn > tally.most_by_chance).any():
        return
    is_torn &= is_named[tally.domain]
    where = (f"{dataset.domains[i]} ({torn[i]:,})" for i in _largest_first(torn, is_named))
    found = np.unique(labels[is_torn[tally.entry_of_row]])
    is_numeric = dataset.task == "regression"
    shown = (f"{label:g}" if is_numeric else dataset.classes[label] for label in found)
    text = (
        f"Inputs that occur under several labels: {names.listing(where, _MOST_NAMED)}. The labels "
        f"are {names.listing(shown, 8)}. {_example(tally, _first_only(is_torn))}"
    )
    is_serious = (
        tally.paths or (tally.by_domain(is_torn * tally.count) / tally.sizes).max() >= SERIOUS_SHARE
    )
    yield Finding("conflicting-labels", text.strip(), bool(is_serious))


def _largest_first(counts: NDArray[Any], is_named: NDArray[np.bool_]) -> Iterable[int]:
    order = np.argsort(-counts, kind="stable")
    return list(order[is_named[order]].tolist())


def _first_only(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.asarray(np.arange(len(mask)) == mask.argmax())


def _example(tally: Tally, entries: NDArray[np.bool_]) -> str:
    """Names the entries' files, if they have any, without the folders that all files share."""
    if not tally.paths:
        return ""
    top = os.path.commonpath([Path(min(tally.paths)).absolute(), Path(max(tally.paths)).absolute()])
    rows = np.flatnonzero(entries[tally.entry_of_row])
    # At most four parts, as the files of a table may lie anywhere.
    files = ("/".join(Path(os.path.relpath(tally.paths[row], top)).parts[-4:]) for row in rows)
    return f"One is listed as {names.listing(files, 4)}. "
