"""The paired statistics of a dataset's sheet, or of several datasets' under one rule."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dgbench import names
from dgbench.errors import under_key
from dgbench.report.layout import Layout, Units
from dgbench.report.measures import WHOLE, Measure
from dgbench.report.notes import TRANSDUCTIVE_MARK
from dgbench.report.paired import Comparison, Floats, compare
from dgbench.report.selection import Row
from dgbench.report.sheets import Sheet

DEFAULT_BASELINE = "ERM"
HIGHER, LOWER = "↑", "↓"


@dataclass(frozen=True)
class Standings:
    sheets: Sequence[Sheet]
    layout: Layout
    #: By algorithm, hidden ones too: datasets × trials, each the mean over the targets.
    scores: dict[str, Floats]
    #: The rows, in order.
    shown: Sequence[str]
    #: Of each trial's mean over the datasets.
    comparison: Comparison

    @property
    def measure(self) -> Measure:
        return self.sheets[0].measure

    @property
    def rule(self) -> str:
        return self.sheets[0].rule

    @property
    def is_oracle(self) -> bool:
        return self.measure.criteria.rules[self.rule].oracle

    @property
    def units(self) -> Units:
        return self.layout.units(self.measure)

    @property
    def rows(self) -> dict[str, Row]:
        """In order. Only for a single dataset."""
        [sheet] = self.sheets
        by_label = {row.algorithm.label: row for row in sheet.rows}
        return {label: by_label[label] for label in self.shown}

    @property
    def title(self) -> str:
        many = len(self.sheets) > 1
        return f"Mean of {len(self.sheets)} datasets" if many else self.sheets[0].dataset

    def marked(self, algorithm: str) -> str:
        adapts = any(algorithm in sheet.transductive for sheet in self.sheets)
        return algorithm + TRANSDUCTIVE_MARK * adapts

    def with_arrow(self, algorithm: str, cell: str) -> str:
        """The arrow leads, so that the digits of a column stay aligned."""
        difference = self.comparison.differences.get(algorithm)
        if difference is None or not difference.is_real:
            return cell
        return f"{HIGHER if difference.mean > 0 else LOWER} {cell}"

    def bold(self, column: int) -> frozenset[tuple[int, int]]:
        unbeaten = self.comparison.unbeaten
        return frozenset((i, column) for i, label in enumerate(self.shown) if label in unbeaten)


def by_dataset(sheets: Sequence[Sheet], layout: Layout) -> list[Standings]:
    baseline = _baseline(sheets, layout)
    return [_standings([sheet], layout, baseline) for sheet in sheets]


def over_datasets(sheets: Sequence[Sheet], layout: Layout) -> list[Standings]:
    """One for each rule."""
    baseline = _baseline(sheets, layout)
    return [
        _standings([sheet for sheet in sheets if sheet.rule == rule], layout, baseline)
        for rule in dict.fromkeys(sheet.rule for sheet in sheets)
    ]


def _baseline(sheets: Sequence[Sheet], layout: Layout) -> str | None:
    labels = dict.fromkeys(label for sheet in sheets for label in [*sheet.scores, *sheet.hidden])
    if layout.baseline is None:
        return DEFAULT_BASELINE if DEFAULT_BASELINE in labels else None
    with under_key("--baseline"):
        return names.match(layout.baseline, labels, "algorithm")


def _standings(sheets: Sequence[Sheet], layout: Layout, baseline: str | None) -> Standings:
    measure = sheets[0].measure
    each = [{k: v[WHOLE] for k, v in sheet.scores.items()} | sheet.hidden for sheet in sheets]
    lacking = np.full(measure.plan.trials, np.nan)
    scores = {
        label: np.array([s[label].to_numpy().mean(axis=0) if label in s else lacking for s in each])
        for label in dict.fromkeys(label for on_dataset in each for label in on_dataset)
    }
    comparison = compare(
        {label: values.mean(axis=0) for label, values in scores.items()},
        baseline if baseline in scores else None,
        measure.higher_is_better,
    )
    shown = list(dict.fromkeys(label for sheet in sheets for label in sheet.scores))
    return Standings(sheets, layout, scores, layout.ordered(shown, comparison.means), comparison)
