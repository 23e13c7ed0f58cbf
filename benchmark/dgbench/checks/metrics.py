"""The conformance checks for metrics. docs/plugin-checks.md lists them."""

from collections.abc import Sequence

import numpy as np

from dgbench.api.metric import Metric, Sums
from dgbench.checks.check import Suite, require
from dgbench.checks.made_up_sums import made_up_sums, task_read_by
from dgbench.registry import Registry

_ACCURACIES = (0.2, 0.6, 1.0)


def _load(registry: Registry, name: str, data_dir: str | None) -> Metric:
    cls = registry.load("metric", name)
    task_read_by(name, cls.needs)
    return cls()


def _sums(metric: Metric, accuracies: Sequence[float], classes: Sequence[int] = range(4)) -> Sums:
    return made_up_sums(accuracies, classes, task_read_by("it", metric.needs))


suite = Suite(_load)


@suite.check
def scores_each_checkpoint(metric: Metric) -> None:
    alone = [metric(_sums(metric, [accuracy]))[0] for accuracy in _ACCURACIES]
    together = metric(_sums(metric, _ACCURACIES))
    require(np.allclose(alone, together), "a checkpoint's score is undefined, or depends on others")


@suite.check
def direction(metric: Metric) -> None:
    poor, _, perfect = metric(_sums(metric, _ACCURACIES))
    require(
        perfect >= poor if metric.higher_is_better else perfect <= poor,
        f"a perfect model scores {perfect:.3g} and a poor one {poor:.3g}, but "
        f"`higher_is_better` is {metric.higher_is_better}",
    )


@suite.check
def scale(metric: Metric) -> None:
    largest = abs(metric(_sums(metric, _ACCURACIES))).max()
    problem = f"it gives {largest:.3g}; return fractions of 1, or set `percent = False`"
    require(not (metric.percent and largest > 1 + 1e-9), problem)


@suite.check
def absent_classes(metric: Metric) -> None:
    """In regression, the like is a domain whose labels are all equal."""
    with np.errstate(all="ignore"):
        if task_read_by("it", metric.needs) == "regression":
            sums = _sums(metric, _ACCURACIES, classes=[0])
            problem = "it is undefined where all labels are equal; say so in `applies_to`"
            require(not metric.applies_to(sums) or np.isfinite(metric(sums)).all(), problem)
        else:
            scores = metric(_sums(metric, _ACCURACIES, classes=[0, 1, 2]))
            require(np.isfinite(scores).all(), "it is undefined for a domain that lacks a class")


@suite.check
def changes_nothing(metric: Metric) -> None:
    sums = _sums(metric, _ACCURACIES)
    metric(sums)
    untouched = _sums(metric, _ACCURACIES)
    changed = [name for name in sums if not np.array_equal(sums[name], untouched[name])]
    require(not changed, f"it writes into the sums {', '.join(changed)}, which others read too")
