"""All that is said about one dataset's sites, as figures."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import pandas as pd

from dgbench.api.metric import HISTOGRAM_SUMS, REGRESSION_SUMS, Metric, Sums
from dgbench.errors import blaming
from dgbench.planning.plan import Baseline, DatasetPlan
from dgbench.report.layout import Layout, Units
from dgbench.report.scores.measures import WHOLE, Measure
from dgbench.report.scores.score_sets import ScoreSet
from dgbench.report.sites import baselines, figures, reading, sampling
from dgbench.report.sites.sampling import NewSite
from dgbench.selection.selector import Row
from dgbench.significance.new_site import FEWEST_SITES
from dgbench.store import Store

#: The start of the columns that hold a classifier's accuracy, if the metric is another.
ACCURACY = "accuracy_"


class NoAnswer(NamedTuple):
    dataset: str
    #: A sentence.
    why: str


@dataclass(frozen=True)
class Answer:
    score_set: ScoreSet
    layout: Layout
    #: The row that is described.
    row: Row
    #: How many rows it was chosen from.
    chosen_from: int
    #: A line for each held-out site, with NaN for the unknown. docs/new-site.md has its columns.
    sites: pd.DataFrame
    #: The sites for which some trial has no model.
    lacking: Sequence[str]
    new_site: NewSite | None
    #: Each shown row's score within the sources.
    within: Mapping[str, float]
    contests: Mapping[Baseline, baselines.Contests]

    @property
    def dataset(self) -> DatasetPlan:
        return self.row.dataset

    @property
    def measure(self) -> Measure:
        return self.score_set.measure

    @property
    def name(self) -> str:
        return self.score_set.marked(self.row.algorithm.label)

    @property
    def noun(self) -> str:
        return "period" if self.dataset.hold_out == "later" else "site"

    @property
    def scored(self) -> pd.DataFrame:
        return self.sites[self.sites["score"].notna()]

    @cached_property
    def held_out(self) -> dict[str, float]:
        """Each shown row's mean over the targets at which any row has a score."""
        scores = self.score_set.scores
        means = pd.DataFrame({k: v[WHOLE].mean(axis=1, skipna=False) for k, v in scores.items()})
        return {k: float(means.dropna(how="all")[k].mean(skipna=False)) for k in scores}

    @property
    def units(self) -> Units:
        return self.layout.units(self.measure)

    @property
    def percent(self) -> Units:
        return Units(True, self.layout.digits)

    @property
    def label_units(self) -> Units:
        """For a regression's errors, whatever the metric."""
        return Units(False, self.layout.digits, float(self.sites["rmse"].dropna().median()))

    @property
    def views(self) -> list[tuple[str, str, Units]]:
        """The metric, and any accuracy beside it: its name, its columns' start, and its units."""
        beside = [("accuracy", ACCURACY, self.percent)] * (f"{ACCURACY}score" in self.sites)
        return [(self.measure.name, "", self.units), *beside]


def answers(
    score_sets: Sequence[ScoreSet], store: Store, layout: Layout, accuracy: Callable[[], Metric]
) -> list[Answer | NoAnswer]:
    """One for each dataset that samples sites, under its first rule that is not an oracle."""
    by_dataset = defaultdict(list)
    for each in score_sets:
        if each.rows[0].dataset.samples_sites:
            by_dataset[each.dataset].append(each)
    found: list[Answer | NoAnswer] = []
    for dataset, own in by_dataset.items():
        if fair := [each for each in own if not each.measure.criteria.rules[each.rule].oracle]:
            with blaming(f"the metric {fair[0].measure.name}"):
                found.append(_answer(fair[0], store, layout, accuracy))
        else:
            why = "An oracle selects with the held-out site's labels, which a new site lacks. "
            found.append(NoAnswer(dataset, why + "Only another rule can give the answer."))
    return found


def _answer(
    score_set: ScoreSet, store: Store, layout: Layout, accuracy: Callable[[], Metric]
) -> Answer | NoAnswer:
    measure, dataset = score_set.measure, score_set.rows[0].dataset
    metric, select_metric = measure.criteria.metric, measure.criteria.select_metric
    needs, score_target = {*metric.needs, *select_metric.needs}, measure.plan.score_target
    within, merits = {}, {}
    for row in score_set.rows:
        models = reading.models_of(row, store, score_target, needs)
        both = [(model.within(metric), model.within(select_metric)) for model in models]
        within[row.algorithm.label] = reading.mean_of_known([shown for shown, _ in both])
        merit = reading.mean_of_known([selecting for _, selecting in both])
        whole = len(reading.held_out_sites(row)) - len(reading.lacking_sites(row))
        if whole and not row.code_changes and math.isfinite(merit):
            sign = 1 if select_metric.higher_is_better else -1
            merits[row.algorithm.label] = whole, round(sign * merit, 12)
    if not merits:
        why = "No row is up to date and has all its runs for some site, so there is no answer yet."
        return NoAnswer(dataset.label, why)
    # Only rows with the same sites can be ranked, so a complete one goes first.
    label = max(merits, key=merits.__getitem__)
    [row] = (each for each in score_set.rows if each.algorithm.label == label)
    metrics = {"": metric}
    if not dataset.is_regression and measure.name != "accuracy":
        metrics[ACCURACY] = accuracy()
    sites, new_site = _sites(row, store, measure, metrics)
    lacking = reading.lacking_sites(row)
    return Answer(
        score_set,
        layout,
        row,
        sum(whole == merits[label][0] for whole, _ in merits.values()),
        sites,
        [site for site in sites.index if site in lacking],
        new_site,
        within,
        baselines.contests(score_set),
    )


def _sites(
    row: Row, store: Store, measure: Measure, metrics: Mapping[str, Metric]
) -> tuple[pd.DataFrame, NewSite | None]:
    dataset, metric, lacking = row.dataset, metrics[""], reading.lacking_sites(row)
    needs = {*metric.needs, *HISTOGRAM_SUMS, *REGRESSION_SUMS, "loss"}
    seen: dict[str, list[tuple[Sums, dict[str, float]]]] = defaultdict(list)
    for model in reading.models_of(row, store, measure.plan.score_target, needs):
        sources = model.sources_as_one()
        within = {start: model.within(each) for start, each in metrics.items()}
        for site, sums in model.sites.items():
            own = (figures.of_regressor if dataset.is_regression else figures.of_classifier)(sums)
            for start, each in metrics.items():
                of_metric = figures.of_metric(each, sums, sources, within[start])
                own |= {start + name: value for name, value in of_metric.items()}
            if site not in lacking:
                seen[site].append((sums, own))
    lines, estimates = {}, []
    for site, of_models in seen.items():
        every, own_figures = zip(*of_models, strict=True)
        estimate = sampling.estimate(metric, every)
        estimates += [estimate] * math.isfinite(estimate.score)
        examples = sum(sums["examples"][0] for sums in every) / len(every)
        line: dict[str, Any] = {"rows": round(examples.sum())}
        if not dataset.is_regression:
            line["commonest_class"] = dataset.classes[examples.argmax()]
            line["commonest_share"] = examples.max() / examples.sum()
        line |= dict(zip(("score", "low", "high"), (math.nan, *estimate.interval), strict=True))
        lines[site] = line | {k: fmean(each[k] for each in own_figures) for k in own_figures[0]}
    new_site = None
    if dataset.hold_out == "each" and len(estimates) >= FEWEST_SITES:
        new_site = sampling.new_site(metric, estimates, every[0])
    frame = pd.DataFrame.from_dict(lines, orient="index").reindex(reading.held_out_sites(row))
    return frame.astype({"rows": "Int64"}), new_site
