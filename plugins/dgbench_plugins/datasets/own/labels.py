"""What labels stand for: merged classes, values of their own type, or numbers to predict."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeAlias, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import dgbench as dg
from dgbench_plugins.datasets.own.numbers import NumberFormat
from dgbench_plugins.datasets.own.words import Words, key, tidy

Label: TypeAlias = bool | int | float | str

TO_REGRESS = 'To predict it as a number, set task = "regression"'
_MOST_NUMBERED_CLASSES = 20
_SPELLINGS: dict[type, str] = {
    bool: r"(?i)true|false",
    int: r"[-+]?[0-9]{1,18}",
    float: r"[-+]?([0-9]{1,15}\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?",
}


def listed_labels(classes: Mapping[str, Sequence[Label]]) -> dict[str, str]:
    """The class of each label in the option `classes`."""
    class_of: dict[str, str] = {}
    for name, labels in classes.items():
        for label in (tidy(str(each)) for each in labels):
            if class_of.setdefault(label, name) != name:
                raise ValueError(f"{label!r} is in both {class_of[label]} and {name}")
    return class_of


def merged(label: Words, classes: Mapping[str, Sequence[Label]], groups: Collection[str]) -> Words:
    """Renames labels to their classes. The names of a hierarchy's `groups` stay as they are."""
    class_of, alike = listed_labels(classes), defaultdict(set)
    for listed, name in class_of.items():
        alike[key(listed)].add(name)
    group_keys, names = set(map(key, groups)), {}
    for level in label.levels:
        if tidy(level) in class_of:
            names[level] = class_of[tidy(level)]
        elif len(alike[key(level)]) == 1:
            [names[level]] = alike[key(level)]
        elif key(level) in group_keys:
            names[level] = level
    if unlisted := [repr(level) for level in label.sorted().levels if level not in names]:
        raise dg.InputError(
            f"`classes` does not list these labels: {dg.listing(unlisted, 8)}. Add each to a class"
        )
    if empty := [name for name in classes if name not in names.values()]:
        raise dg.InputError(
            f"no example is of the class {dg.listing(empty)} in `classes`. The labels are "
            f"{dg.listing(label.sorted().levels, 8)}"
        )
    return label.renamed([names[level] for level in label.levels])


def type_as_written(labels: Collection[str]) -> type:
    """The type that a reader of CSV files, such as pandas, gives a column of these."""
    fitting = (t for t, form in _SPELLINGS.items() if all(re.fullmatch(form, n) for n in labels))
    return next(fitting, str)


def class_values(classes: Sequence[str], kind: type) -> tuple[Label, ...] | None:
    """None if the classes are text, or would not stay apart, as 7 and 007."""
    if kind is str or (written := type_as_written(classes)) is str:
        return None
    kind = float if (kind, written) == (float, int) else written
    values = tuple(_as_value(name, kind) for name in classes)
    return values if len(set(values)) == len(classes) else None


def as_values(labels: Words) -> list[Label]:
    """Each row's label in the type that the column is written in. A missing one is ""."""
    filled = labels.renamed([name.strip() for name in labels.levels]).with_gaps_empty(())
    kind = type_as_written([name for name in filled.levels if name])
    values = [_as_value(name, kind) if name else "" for name in filled.levels]
    return [values[code] for code in filled.codes]


def _as_value(name: str, kind: type) -> Label:
    return name.lower() == "true" if kind is bool else cast(Label, kind(name))


def refuse_measurement(label: Words) -> None:
    decimals = sum(bool(re.fullmatch(r"-?\d*[.,]\d+", name)) for name in label.levels)
    if decimals > _MOST_NUMBERED_CLASSES:
        raise dg.InputError(
            f"the label looks like a measurement ({dg.listing(label.levels, 3)}), and not a "
            f'class. {TO_REGRESS}; if these are classes, set it to "classification"'
        )


def counts_as_classes(label: Words) -> Iterator[dg.Finding]:
    """Numbered classes run from 0 or 1 with no gap, and are of much the same size."""
    if len(label.levels) <= _MOST_NUMBERED_CLASSES:
        return
    levels = pa.array(label.levels, pa.string())
    values = np.fmax(*(NumberFormat(mark).read_each(levels)[0] for mark in ".,"))
    sizes = np.bincount(label.codes)
    is_numbering = any(np.array_equal(np.sort(values), np.arange(len(values)) + i) for i in (0, 1))
    if np.isnan(values).mean() < 0.1 and not (is_numbering and sizes.max() <= 10 * sizes.min()):
        text = (
            f"The label looks like a count or a measurement, but is read as {len(values):,} "
            f'classes. {TO_REGRESS}; if these are classes, set it to "classification".'
        )
        yield dg.Finding("numeric-label", text, serious=True)


def check_spread(y: NDArray[np.float64]) -> None:
    if np.ptp(y) == 0:
        raise dg.InputError(f"the label is {y[0]:g} in every example, so there is nothing to learn")
