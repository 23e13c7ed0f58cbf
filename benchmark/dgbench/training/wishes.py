"""Works out what a run keeps: what its sweep needs, and what an earlier training of it kept."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial

from dgbench.api.metric import Metric, require_sums
from dgbench.errors import InputError
from dgbench.planning.plan import Plan, Run
from dgbench.registry import Registry
from dgbench.selection import single_run
from dgbench.selection.criteria import Criteria
from dgbench.store.kept import Listing
from dgbench.store.results import Result
from dgbench.training.keeping import Wishes


class Wisher:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def wishes(self, run: Run, earlier: Result | None = None) -> Wishes:
        """With the earlier result's files, two sweeps that share a run do not undo each other."""
        plan, needed = self._plan, run.keep
        listing = Listing.of(earlier.provenance if earlier else {})
        metrics = {plan.select_metric: self._select_metric} if "weights" in needed else {}
        for name in listing.best:
            with suppress(InputError):
                metric = self._built_ins.load("metric", name)()
                require_sums(name, metric.needs, {*earlier.sums} if earlier else ())
                metrics.setdefault(name, metric)
        by_default = "if small" if run.algorithm.keeps_small_predictions else "no"
        return Wishes(
            predictions="needed" if "predictions" in needed or listing.predictions else by_default,
            small=plan.small_predictions,
            metrics=metrics,
            rules=list(self._rules(run)) if "weights" in needed and not run.extra_for else (),
        )

    @cached_property
    def _built_ins(self) -> Registry:
        registry = Registry((), only=())
        registry.include(lambda plugin: plugin.is_built_in)
        return registry

    @cached_property
    def _select_metric(self) -> Metric:
        name = self._plan.select_metric
        registry = self._built_ins if self._built_ins.has("metric", name) else self._plan.registry()
        return registry.load("metric", name)()

    def _rules(self, run: Run) -> Iterator[Callable[[Result], int | None]]:
        """The built-in rules that judge a run by itself. Each can be applied step by step."""
        metric = self._select_metric
        for name, options in self._plan.rules.items():
            if self._built_ins.has("rule", name):
                cls = self._built_ins.load("rule", name)
                rules = {name: cls(cls.Options.parse(options))}
                criteria = Criteria(rules, metric, metric, self._plan.select_metric)
                if not single_run.needs_other_runs(criteria, run):
                    yield partial(_selected_step, criteria, run)


def _selected_step(criteria: Criteria, run: Run, result: Result) -> int | None:
    selected = single_run.select_step(criteria, run, result)
    return selected.step if selected else None
