"""The stored sums of a row's selected models, on each held-out site and within their sources."""

import math
from collections.abc import Collection, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from dgbench.api.metric import Metric, Sums
from dgbench.errors import InputError
from dgbench.planning.plan import ScoreTarget, Target
from dgbench.report.sites.sampling import score_of
from dgbench.selection import unanswered, views
from dgbench.selection.selector import Row, Selection
from dgbench.store import Store
from dgbench.store.results import Result


class Model(NamedTuple):
    """One selected checkpoint. All sums have that one checkpoint."""

    #: By held-out site.
    sites: dict[str, Sums]
    #: Each source's validation split.
    sources: Sequence[Sums]

    def within(self, metric: Metric) -> float:
        """The mean over the sources, as the default rule takes it."""
        scored = [sums for sums in self.sources if metric.applies_to(sums)]
        if metric.pools_sources or not scored:
            return score_of(metric, _added(self.sources, [1] * len(self.sources)))
        return fmean(score_of(metric, sums) for sums in scored)

    def sources_as_one(self) -> Sums:
        """Each source has the same weight, as in `within`."""
        rows = np.array([sums["examples"].sum() for sums in self.sources])
        return _added(self.sources, (rows.max() / rows).tolist())


def models_of(
    row: Row, store: Store, score_target: ScoreTarget, needs: Collection[str]
) -> Iterator[Model]:
    """It reads one at a time, since a result with hundreds of sites is large."""
    decoded = {*needs, *unanswered.SUMS, "correct"}
    for target, selection in _selections(row):
        if not selection:
            continue
        if not (result := store.runs.result(selection.run_id, decoded)):
            raise InputError(f"{selection.run} was removed while it was being read; try again")
        result = views.completed(_at(result, selection.step), needs)
        validated = {(source, "out") for source in row.dataset.roles_of(target).sources}
        sources = result.by_split(validated.__contains__).values()
        yield Model(
            {site: views.target_sums((site,), score_target, result) for site in target.domains},
            [sums for sums in sources if sums["examples"].any()],
        )


def lacking_sites(row: Row) -> set[str]:
    """The sites for which some trial has no selected model."""
    return {site for target, chosen in _selections(row) if not chosen for site in target.domains}


def held_out_sites(row: Row) -> list[str]:
    """In the order of the targets or, for periods, of time."""
    later_ones: dict[str, int] = {}
    for target, _ in _selections(row):
        later_ones |= dict.fromkeys(target.domains, len(target.unused))
    return sorted(later_ones, key=lambda site: -later_ones[site])


def mean_of_known(values: Sequence[float]) -> float:
    known = [value for value in values if math.isfinite(value)]
    return fmean(known) if known else math.nan


def _selections(row: Row) -> Iterator[tuple[Target, Selection | None]]:
    for trial, targets in enumerate(row.dataset.targets):
        for target in targets:
            yield target, row.selections[target.label][trial]


def _at(result: Result, step: int) -> Result:
    i = list(result.steps).index(step)
    sums = {name: values[:, [i]] for name, values in result.sums.items()}
    return Result(
        state=result.state, spec={}, provenance={}, steps=[step], splits=result.splits, sums=sums
    )


def _added(every: Sequence[Sums], weights: Sequence[float]) -> Sums:
    return {
        name: np.asarray(sum(w * sums[name] for w, sums in zip(weights, every, strict=True)))
        for name in every[0]
    }
