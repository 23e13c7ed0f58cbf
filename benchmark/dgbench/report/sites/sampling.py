"""What a site's true score may be, given its rows, and what a new site may score."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special  # type: ignore[import-untyped]

from dgbench.api.metric import Metric, Sums
from dgbench.report.sites import class_sums, error_sums
from dgbench.selection import unanswered
from dgbench.significance.difference import Floats
from dgbench.significance.new_site import Interval, prediction_interval

SITE_LEVEL = 0.95
#: Draws for a site: as many as fit in `_NUMBERS`, within these bounds.
_FEWEST_DRAWS, _MOST_DRAWS = 1200, 3000
_NUMBERS = 2_000_000
#: All models of a site are scored on the same rows, so a few of them show its noise.
MOST_MODELS = 3
_EDGE = 1e-6
#: Of a held-out site's rows, those in its "in" split.
_SCORED_SHARE = 0.8


class Estimate(NamedTuple):
    """A site's score: the mean over its models. NaN if one of them has none."""

    score: float
    #: What its true score may be, in order. Empty if the sums cannot tell.
    draws: Floats = np.empty(0)

    @property
    def interval(self) -> tuple[float, float]:
        if not self.draws.size:
            return math.nan, math.nan
        low, high = np.quantile(self.draws, [(1 - SITE_LEVEL) / 2, (1 + SITE_LEVEL) / 2]).tolist()
        return min(low, self.score), max(high, self.score)


class Scale(NamedTuple):
    """Takes scores to where they have no bounds, and back."""

    name: str
    to: Callable[[Floats], Floats]
    back: Callable[[Floats], Floats]


class NewSite(NamedTuple):
    true: Interval
    #: For a score that is measured with the sampling noise of the median site.
    measured: Interval
    scale: str


def score_of(metric: Metric, sums: Sums) -> float:
    with np.errstate(all="ignore"):
        score = float(unanswered.masked(metric(sums), sums)[0])
    return score if math.isfinite(score) else math.nan


def estimate(metric: Metric, models: Sequence[Sums], further: Sequence[float] = ()) -> Estimate:
    """Takes the sums of a site's models, such as each trial's, and the scores of any further ones.

    Their draws are averaged rank by rank, so that more models do not narrow the interval.
    """
    scores = np.array([*(score_of(metric, sums) for sums in models), *further])
    score = float(scores.mean())
    if math.isnan(score):
        return Estimate(score)
    draws = np.mean([np.sort(_draws(metric, sums, len(models))) for sums in models], axis=0)
    draws = draws[np.isfinite(draws)]
    if further:  # centre them on the mean of all, and keep them in range
        scale = scale_of(metric, scores, models[0])
        [mean, of_used], _ = on_scale(
            scale, [Estimate(each, draws) for each in (score, scores[: len(models)].mean())]
        )
        draws = scale.back(scale.to(draws) + mean - of_used)
    return Estimate(score, draws)


def new_site(metric: Metric, sites: Sequence[Estimate], example: Sums, splits: int = 0) -> NewSite:
    """`example` is the sums of one of them. `splits` is as for `noise_of_mean`."""
    scale = scale_of(metric, np.array([site.score for site in sites]), example)
    scores, variances = on_scale(scale, sites)
    variances = steadied(scale, scores, variances)
    of_means = variances * noise_of_mean(splits)
    true, measured = (
        Interval(*sorted(scale.back(np.array(prediction_interval(scores, of_means, v))).tolist()))
        for v in (0, float(np.median(variances)))
    )
    # No logit reaches 0 or 100%, but most sites may.
    if scale.name == "logit" and (usual := float(np.median([s.score for s in sites]))) in (0, 1):
        true, measured = (
            Interval(min(low, usual), middle, max(high, usual))
            for low, middle, high in (true, measured)
        )
    return NewSite(true, measured, scale.name)


def noise_of_mean(splits: int) -> float:
    """The sampling variance of the mean over so many trials' splits of a site, over that of one.

    Together they cover more rows. Overstating the noise would hide differences between sites.
    `splits` is 0 if each trial scores the whole site.
    """
    return _SCORED_SHARE + (1 - _SCORED_SHARE) / splits if splits else 1


def scale_of(metric: Metric, scores: Floats, example: Sums) -> Scale:
    """The logit for fractions, and otherwise the log of the distance from a perfect score."""
    if _is_regression(example):
        perfect = score_of(metric, error_sums.without_errors(example))
    elif metric.percent and _are_fractions(scores):
        return Scale("logit", lambda x: special.logit(x.clip(_EDGE, 1 - _EDGE)), special.expit)
    else:
        perfect = math.nan if metric.higher_is_better else 0
    sign = -1 if metric.higher_is_better else 1
    if not (least := (sign * (scores - perfect)).min()) > 0:
        return Scale("linear", lambda x: x, lambda x: x)
    return Scale(
        "log",
        lambda x: np.log(np.maximum(sign * (x - perfect), _EDGE * least)),
        lambda x: perfect + sign * np.exp(x),
    )


def on_scale(scale: Scale, sites: Sequence[Estimate]) -> tuple[Floats, Floats]:
    """Each site's score and its sampling variance, which is 0 where it is unknown."""
    scores, variances = [], []
    for site in sites:
        draws = scale.to(site.draws if site.draws.size else np.array([site.score]))
        # A score of 0 or 100% has no logit, but its draws have.
        is_at_bound = scale.name == "logit" and not _EDGE < site.score < 1 - _EDGE
        scores.append(draws.mean() if is_at_bound else scale.to(np.array([site.score]))[0])
        variances.append(draws.var())
    return np.array(scores), np.array(variances)


def steadied(scale: Scale, scores: Floats, variances: Floats) -> Floats:
    """The variances that the sites would have at their mean score.

    A logit is noisier near 100%, so a site that was lucky would otherwise count for less.
    """
    if scale.name != "logit":
        return variances
    own = special.expit(scores)
    return np.asarray(variances * own * (1 - own) / (own.mean() * (1 - own.mean())))


def _draws(metric: Metric, sums: Sums, among: int) -> Floats:
    is_regression, needs = _is_regression(sums), metric.needs
    known = error_sums.RESAMPLED if is_regression else class_sums.RESAMPLED
    if not known.issuperset(needs) or sums["examples"].sum() < 1 + is_regression:
        return np.empty(0)
    at_once = max(1, _NUMBERS // sum(sums[name].size for name in needs))
    count = min(max(at_once, _FEWEST_DRAWS), _MOST_DRAWS) // among
    random, found = np.random.default_rng(0), []
    for start in range(0, count, at_once):
        size = min(at_once, count - start)
        if is_regression:
            drawn = error_sums.resampled(sums, size, random)
        else:
            drawn = class_sums.resampled(sums, needs, size, random)
        with np.errstate(all="ignore"):
            found.append(metric(drawn))
    return np.concatenate(found)


def _is_regression(sums: Sums) -> bool:
    return "squared_error" in sums


def _are_fractions(scores: Floats) -> bool:
    return bool(((scores >= 0) & (scores <= 1)).all())
