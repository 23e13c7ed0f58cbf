"""A hyperparameter's values, or ranges of them, as a table's columns or a plot's x axis."""

import bisect
import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from statistics import median
from typing import Self

from dgbench import names
from dgbench.api.space import Value
from dgbench.caller import flag, flag_key, under_flag
from dgbench.errors import InputError
from dgbench.planning.plan import AlgorithmPlan, DatasetPlan, Plan

#: Random draws with more distinct values than this are grouped, into `RANGES` ranges.
MOST_VALUES, RANGES = 8, 5


@dataclass(frozen=True)
class Axis:
    hparam: str
    #: The values in each column, in order: a single value, or all the values in a range.
    columns: Sequence[Sequence[Value]]
    labels: Sequence[str]

    @classmethod
    def of(cls, hparam: str, dataset: DatasetPlan) -> Self:
        _check_targets_agree(hparam, dataset)
        by_algorithm = [
            [{setting[hparam] for setting in trial} for trial in algorithm.searches]
            for algorithm in dataset.algorithms
            if has(algorithm, hparam)
        ]
        values = {value for trials in by_algorithm for trial in trials for value in trial}
        if not all(map(_is_number, values)):
            by_text = sorted(values, key=_as_text)
            return cls(hparam, [[value] for value in by_text], list(map(_as_text, by_text)))
        ordered = sorted(values, key=float)
        columns = [[value] for value in ordered]
        on_grid = all(_is_grid(a, hparam) for a in dataset.algorithms if has(a, hparam))
        if len(ordered) > MOST_VALUES and not on_grid:
            cuts = [len(ordered) * k // RANGES for k in range(RANGES + 1)]
            columns = [ordered[cuts[k] : cuts[k + 1]] for k in range(RANGES)]
        return cls(hparam, columns, _labels(columns))

    @property
    def has_ranges(self) -> bool:
        return any(len(column) > 1 for column in self.columns)

    @property
    def positions(self) -> list[float] | None:
        """The median value of each column. None if the values are not numbers."""
        if not all(_is_number(column[0]) for column in self.columns):
            return None
        return [median(map(float, column)) for column in self.columns]

    def label_of(self, value: Value) -> str:
        if not self.has_ranges:
            return self.labels[self.columns.index([value])]
        starts = [float(column[0]) for column in self.columns]
        return self.labels[bisect.bisect_right(starts, float(value)) - 1]


def find_hparam(typed: str, plan: Plan) -> str:
    settings = [a.settings[0][0] for dataset in plan.datasets for a in dataset.algorithms]
    known = dict.fromkeys(name for setting in settings for name in setting)
    with under_flag("by"):
        return names.match(typed, known, "hyperparameter")


def has(algorithm: AlgorithmPlan, hparam: str) -> bool:
    return hparam in algorithm.settings[0][0]


def _check_targets_agree(hparam: str, dataset: DatasetPlan) -> None:
    for row, (trial, targets) in product(dataset.algorithms, enumerate(dataset.targets)):
        drawn = {tuple(s.get(hparam) for s in row.settings_of(trial, t.draw)) for t in targets}
        if len(drawn) > 1:
            raise InputError(
                f"each target of {dataset.label} drew its own values of {hparam}. Choose one with "
                f"{flag('target')}, or sweep a grid of values",
                flag_key("by"),
            )


def _is_grid(algorithm: AlgorithmPlan, hparam: str) -> bool:
    """True if the first candidate's grid already has every value, so none was drawn at random."""
    first = {setting[hparam] for setting in algorithm.settings[0][: algorithm.grid_size]}
    return all(setting[hparam] in first for trial in algorithm.searches for setting in trial)


def _is_number(value: Value) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _as_text(value: Value) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _labels(columns: Sequence[Sequence[Value]]) -> list[str]:
    """Labels the columns, with the fewest digits that keep the labels distinct."""
    for digits in range(3, 18):
        ends = [[_rounded(column[i], digits) for i in (0, -1)] for column in columns]
        labels = [low if low == high else f"{low} to {high}" for low, high in ends]
        if len(set(labels)) == len(labels):
            break
    return labels


def _rounded(value: Value, digits: int) -> str:
    """Rounds a value, unless it looks typed by hand, such as 0.1234 or 5000."""
    short = f"{float(value):.6g}"
    if float(value).is_integer() and abs(float(value)) < 1e15:
        return str(int(value))
    return short if float(short) == value else f"{float(value):.{digits}g}"
