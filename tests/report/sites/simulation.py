"""How often the intervals of docs/new-site.md cover. Run `python -m tests.report.sites.simulation`.

Each scenario makes a pool of sites, row by row. The report's own code turns each site's sums into
an estimate, and some of the estimates into an interval, which is checked against all other sites.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats
from tabulate import tabulate

from dgbench.registry import Registry
from dgbench.report.sites import sampling
from dgbench.significance.new_site import prediction_interval
from tests.report.sites.made_up import (
    accuracy_site,
    auroc_site,
    error_site,
    five_class_site,
    three_trials_site,
)

COUNTS, SHOWN = range(4, 31), (4, 6, 10, 20, 30)
LEVELS = np.array([0.05, 0.95])


class Scenario(NamedTuple):
    metric: str
    site: Callable
    #: The standard deviation of the sites' effects, on the logit or log scale.
    spread: float
    remark: str = ""
    #: Of the median site. Two thirds have between half and twice as many.
    rows: int = 150
    effects: Callable = lambda random: random.normal()


def _a_tail_of_bad_sites(random):
    return (4 - random.gamma(4)) / 2


def _a_few_outliers(random):
    return random.standard_t(3) / np.sqrt(3)


SCENARIOS = [
    *(Scenario("accuracy", accuracy_site, spread) for spread in (0, 0.12, 0.25, 0.6)),
    *(Scenario("auroc", auroc_site, spread) for spread in (0, 0.15, 0.3, 0.6)),
    *(Scenario("rmse", error_site, spread) for spread in (0, 0.04, 0.08, 0.3)),
    Scenario("balanced-accuracy", accuracy_site, 0.4),
    Scenario("mae", partial(error_site, metric="mae"), 0.2),
    Scenario("r2", partial(error_site, metric="r2"), 0.2),
    Scenario("accuracy", accuracy_site, 0.5, "skewed sites", effects=_a_tail_of_bad_sites),
    Scenario("auroc", auroc_site, 0.5, "outlying sites", effects=_a_few_outliers),
    Scenario("rmse", partial(error_site, skewed=True), 0.2, "skewed errors"),
    Scenario("accuracy", partial(accuracy_site, usual=0.97), 0.6, "near 97%"),
    Scenario("accuracy", accuracy_site, 0.5, "30 rows", rows=30),
    Scenario("auroc", auroc_site, 0.5, "3,000 rows", rows=3000),
    Scenario("accuracy", three_trials_site, 0.12, "3 trials"),
    Scenario("accuracy", partial(accuracy_site, repeats=3), 0.4, "each row 3 times"),
]
#: For a site's own interval. They all have `rows` rows.
HARD_SITES = [
    Scenario("accuracy", accuracy_site, 0.3, rows=100),
    Scenario("accuracy", partial(accuracy_site, usual=0.98), 0.3, "near 98%", 50),
    Scenario("balanced-accuracy", partial(accuracy_site, share=0.05), 0.3, "5% in a class", 100),
    Scenario("auroc", auroc_site, 0.3, rows=100),
    Scenario("auroc", partial(auroc_site, share=0.05), 0.3, "5% in a class", 100),
    Scenario("auroc", five_class_site, 0.1, "5 classes", 100),
    *(
        Scenario(name, partial(error_site, metric=name, skewed=skewed), 0.3, remark, rows)
        for name in ("rmse", "mae", "r2")
        for skewed, remark, rows in [(False, "", 20), (True, "skewed", 100)]
    ),
    Scenario("accuracy", partial(accuracy_site, repeats=3), 0.3, "each row 3 times", 150),
]


def _by_trial(sums):
    return sums if isinstance(sums, list) else [sums]


class Pool:
    def __init__(self, scenario, size, unequal=0.7):
        random = self.random = np.random.default_rng(0)
        metric = Registry(only=["dgbench:metrics"]).load("metric", scenario.metric)()
        rows = (scenario.rows * random.lognormal(0, unequal, size)).round().clip(10).astype(int)
        effects = [scenario.spread * scenario.effects(random) for _ in rows]
        sums, true = zip(*map(partial(scenario.site, random), rows, effects), strict=True)
        sums = [*map(_by_trial, sums)]
        self.noise = sampling.noise_of_mean(len(sums[0]))
        self.sites = [sampling.estimate(metric, each) for each in sums]
        self.true = np.array(true)
        self.scale = sampling.scale_of(metric, np.array([s.score for s in self.sites]), sums[0][0])
        self.scores, self.variances = sampling.on_scale(self.scale, self.sites)
        again = [scenario.site(random, scenario.rows, effect)[0] for effect in effects]
        self.measured = np.array([sampling.score_of(metric, _by_trial(each)[0]) for each in again])

    def own_coverage(self):
        low, high = np.array([site.interval for site in self.sites]).T
        return 100 * np.mean((low <= self.true) & (self.true <= high))

    def coverage(self, count, repeats, method=prediction_interval, measured=False):
        wanted, found = self.measured if measured else self.true, []
        for _ in range(repeats):
            some = self.random.choice(len(wanted), count, replace=False)
            scores = self.scores[some]
            variances = sampling.steadied(self.scale, scores, self.variances[some])
            ends = np.array(
                method(scores, variances * self.noise, *[np.median(variances)] * measured)
            )
            ends, others = self.scale.back(ends), np.delete(wanted, some)
            found.append(np.mean((ends.min() <= others) & (others <= ends.max())))
        return 100 * np.mean(found)


def _fit(y, v, between):
    """For each variance between sites: the mean, its variance, Q and the restricted likelihood."""
    w = 1 / (v + np.atleast_1d(between)[:, None])
    total = w.sum(axis=1)
    mean = w @ y / total
    q = (w * (y - mean[:, None]) ** 2).sum(axis=1)
    return mean, 1 / total, q, (np.log(w).sum(axis=1) - np.log(total) - q) / 2


def _grid(y, v):
    angles = (np.arange(300) + 0.5) / 300 * np.pi / 2
    return (y.var() + v.mean()) * np.tan(angles) ** 2, np.cos(angles) ** -2


def higgins_thompson_spiegelhalter(y, v):
    w = 1 / v
    between = max(0, (_fit(y, v, 0)[2][0] - len(y) + 1) / (w.sum() - (w**2).sum() / w.sum()))
    mean, variance, _, _ = _fit(y, v, between)
    return mean + special.stdtrit(len(y) - 2, LEVELS) * np.sqrt(between + variance)


def reml_with_hartung_knapp(y, v):
    bounds = 0, 10 * y.var() + v.mean()
    between = optimize.minimize_scalar(lambda t: -_fit(y, v, t)[3][0], bounds=bounds).x
    mean, variance, q, _ = _fit(y, v, between)
    variance *= q / (len(y) - 1)
    return mean + special.stdtrit(len(y) - 2, LEVELS) * np.sqrt(between + variance)


def bayes_with_a_flat_prior(y, v):
    random, (grid, widths) = np.random.default_rng(len(y)), _grid(y, v)
    mean, variance, _, likelihood = _fit(y, v, grid)
    weights = np.exp(likelihood - likelihood.max()) * widths
    i = random.choice(len(grid), 4000, p=weights / weights.sum())
    return np.quantile(random.normal(mean[i], np.sqrt(grid + variance)[i]), LEVELS)


def nagashima_bootstrap(y, v):
    """With a gamma distribution of the same mean and variance in place of Q's exact one."""
    random, k, w = np.random.default_rng(len(y)), len(y), 1 / v
    grid = np.append(0, _grid(y, v)[0])
    s1, s2, s3 = ((w**power).sum() for power in (1, 2, 3))
    q_mean = k - 1 + (s1 - s2 / s1) * grid
    q_variance = 4 * q_mean - 2 * (k - 1) + 2 * (s2 - 2 * s3 / s1 + (s2 / s1) ** 2) * grid**2
    mean, variance, q, _ = _fit(y, v, grid)
    confidence = stats.gamma.sf(q[0], q_mean**2 / q_variance, scale=q_variance / q_mean)
    i = np.searchsorted(confidence, random.random(4000)).clip(max=len(grid) - 1)
    error = random.standard_t(k - 1, 4000) * np.sqrt(variance * q / (k - 1))[i]
    return np.quantile(random.normal(mean[i], np.sqrt(grid[i])) - error, LEVELS)


RIVALS = [
    higgins_thompson_spiegelhalter,
    reml_with_hartung_knapp,
    bayes_with_a_flat_prior,
    nagashima_bootstrap,
]


def _name(scenario):
    return ", ".join(filter(None, [scenario.metric, scenario.remark]))


def _span(values):
    return f"{min(values):.0f} to {max(values):.0f}"


def main():
    sampling._FEWEST_DRAWS = sampling._MOST_DRAWS = 500  # a report makes more, which takes long
    lines, by_method = [], {method: [] for method in [*RIVALS, prediction_interval]}
    for scenario in SCENARIOS:
        pool = Pool(scenario, 4000)
        true = {count: pool.coverage(count, 1200 // count + 100) for count in COUNTS}
        measured = [pool.coverage(count, 200, measured=True) for count in SHOWN]
        shown = [true[count] for count in SHOWN]
        lines.append([_name(scenario), str(scenario.spread), *(f"{x:.0f}" for x in shown)])
        lines[-1] += [_span(true.values()), _span(measured)]
        print(*lines[-1], flush=True)
        if scenario.spread:
            by_method[prediction_interval].append(shown)
            for method in RIVALS:
                by_method[method].append([pool.coverage(count, 120, method) for count in SHOWN])
    header = ["Scenario", "Spread", *SHOWN, "All of 4 to 30", "Measured"]
    print(tabulate(lines, header, "github", disable_numparse=True), end="\n\n")
    lines = [
        [method.__name__, *map(_span, np.transpose(x)), np.sum(abs(np.array(x) - 90) <= 5)]
        for method, x in by_method.items()
    ]
    print(tabulate(lines, ["Method", *SHOWN, "Within 85 to 95"], "github"), end="\n\n")
    lines = [[_name(s), s.rows, round(Pool(s, 1000, 0).own_coverage())] for s in HARD_SITES]
    print(tabulate(lines, ["A site's own interval", "Rows", "Covers"], "github"))


if __name__ == "__main__":
    main()
