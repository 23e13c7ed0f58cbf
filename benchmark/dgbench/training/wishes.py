"""Works out what a run keeps: what its sweep needs, and what an earlier training of it kept."""

from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path

from dgbench.api.metric import Metric
from dgbench.planning.plan import Plan, Run
from dgbench.planning.sweep_file import DEFAULT_RULE
from dgbench.registry import Plugin, Registry
from dgbench.selection import single_run
from dgbench.selection.criteria import Criteria
from dgbench.store.kept import Listing
from dgbench.store.results import Result
from dgbench.training.keeping import Wishes

#: Predictions that nobody asked for take at most this part of the disk's free room.
_SHARE_OF_ROOM = 1 / 50


class Wisher:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def wishes(self, run: Run, earlier: Listing | None = None, room: int | None = None) -> Wishes:
        """It keeps what is there from `earlier` too, or sweeps that share it would take turns."""
        plan, needed, earlier = self._plan, run.keep, earlier or Listing()
        metrics = {plan.select_metric: self._select_metric} if "weights" in needed else {}
        for name in earlier.best:
            if self._built_ins.has("metric", name):
                metrics.setdefault(name, self._built_ins.load("metric", name)())
        small = plan.small_predictions if run.algorithm.keeps_small_predictions else 0
        return Wishes(
            needs_predictions="predictions" in needed or bool(earlier.predictions),
            small=small if room is None else min(small, int(room * _SHARE_OF_ROOM)),
            metrics=metrics,
            rules=[partial(_selected_step, each, run) for each in self._further_rules(run)],
        )

    def further_steps(self, run: Run) -> int:
        """At most how many checkpoints a run keeps beside its best on source validation."""
        return sum(1 for _ in self._further_rules(run))

    @cached_property
    def _built_ins(self) -> Registry:
        return Registry.of_built_ins()

    @cached_property
    def _select_metric(self) -> Metric:
        plan, registry = self._plan, self._built_ins
        if not Plugin(plan.metric_plugins[name := plan.select_metric]).is_built_in:
            given: list[Path | type] = [*map(Path, plan.plugin_files), *plan.origin.given_classes()]
            registry = Registry(given, only={plan.metric_plugins[name]})
        return registry.load("metric", name)()

    def _further_rules(self, run: Run) -> Iterator[Criteria]:
        """The built-in rules that judge a run by itself, and may not select that best step."""
        if "weights" not in run.keep or run.extra_for:
            return
        metric = self._select_metric
        for name, options in self._plan.rules.items():
            if (options or name != DEFAULT_RULE) and self._built_ins.has("rule", name):
                cls = self._built_ins.load("rule", name)
                rules = {name: cls(cls.Options.parse(options))}
                criteria = Criteria(rules, metric, metric, self._plan.select_metric)
                if not single_run.needs_other_runs(criteria, run):
                    yield criteria


def _selected_step(criteria: Criteria, run: Run, result: Result) -> int | None:
    selected = single_run.select_step(criteria, run, result)
    return selected.step if selected else None
