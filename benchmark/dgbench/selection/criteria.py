"""The rules and metrics that a table is made with."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dgbench import names
from dgbench.api.metric import Metric
from dgbench.api.selection import SelectionRule, refuse_oracle_on_whole_target
from dgbench.caller import flag
from dgbench.errors import InputError
from dgbench.importing.run_source import RunSource, source_of
from dgbench.planning import patience
from dgbench.planning.plan import Plan
from dgbench.planning.tasks import require_sums_of
from dgbench.registry import Registry
from dgbench.selection.magnifying import magnification


@dataclass(frozen=True)
class Criteria:
    rules: Mapping[str, SelectionRule]
    #: The metric that the rules maximise.
    select_metric: Metric
    #: The metric that tables report.
    metric: Metric
    metric_name: str
    #: The sums that are always read, for any rules and metrics.
    basic_sums: tuple[str, ...] = RunSource.basic_sums

    @property
    def needs(self) -> set[str]:
        rule_needs = [name for rule in self.rules.values() for name in rule.needs]
        return {*self.basic_sums, *self.metric.needs, *self.select_metric.needs, *rule_needs}

    def choose(self, rule: str, scores: Sequence[Mapping[int, float]]) -> tuple[int, int] | None:
        """The rule's choice, which is the same in any unit of a regression's label."""
        numbers = (each for by_step in scores for each in by_step.values() if math.isfinite(each))
        if (factor := magnification(self.select_metric, max(numbers, default=0))) > 1:
            scores = [{step: s * factor for step, s in by_step.items()} for by_step in scores]
        return self.rules[rule].choose(scores)


def load_criteria(
    plan: Plan,
    rules: Sequence[str] = (),
    metric: str | None = None,
    plugins: Sequence[Path | type] = (),
) -> Criteria:
    """Loads the rules and metrics: by default the sweep's own, but others can be applied too.

    Pickles are never loaded, so a rule or metric that has no file must be among `plugins`.
    """
    rules, metric = rules or list(plan.rules), metric or plan.default_metric
    if metric.casefold() != "accuracy":
        source_of(plan).require_counts(f"the metric {metric}")
    more = [each.resolve() if isinstance(each, Path) else each for each in plugins]
    given = [*map(Path, plan.plugin_files), *more, *_imported_classes(plan, more)]
    providers = [
        *(plan.rule_plugins.get(names.find(name, plan.rule_plugins) or "") for name in rules),
        plan.metric_plugins.get(names.find(metric, plan.metric_plugins) or ""),
        plan.metric_plugins[plan.select_metric],
    ]
    try:
        # Avoid importing other plugins if possible, because they may import torch.
        only = set(filter(None, providers))
        criteria = _load(plan, rules, metric, Registry(given, only=only))
    except InputError:
        try:
            criteria = _load(plan, rules, metric, Registry(given))
        except InputError as error:
            error.problem += _plugin_advice(plan, given, [*rules, metric, plan.select_metric])
            raise
    for name, rule in criteria.rules.items():
        source_of(plan).require_rule_applies(name, rule)
    if source_of(plan).tool is None:
        readers = {f"the rule {name}": rule.needs for name, rule in criteria.rules.items()}
        readers[f"the metric {criteria.metric_name}"] = criteria.metric.needs
        for reader, needs in readers.items():
            require_sums_of(plan.task, reader, needs)
    patience.check_rules(criteria.rules, plan.datasets)
    return criteria


def load_metric(plan: Plan, typed: str, plugins: Sequence[Path | type] = ()) -> tuple[str, Metric]:
    """One metric with its name. It needs neither the sweep's rules nor its `select_metric`."""
    criteria = load_criteria(
        plan.model_copy(update={"rules": {}, "select_metric": plan.default_metric}),
        (),
        typed,
        plugins,
    )
    return criteria.metric_name, criteria.metric


def _imported_classes(plan: Plan, given: Sequence[Path | type]) -> list[type]:
    """The sweep's importable rules and metrics, except those that `given` replaces by name."""
    if not plan.origin.python:
        return []
    try:
        classes = plan.origin.python.imported_classes(["rule", "metric"])
    except InputError:
        if given:  # the class may have moved, and be among the given plugins
            return []
        raise
    taken = {each.__name__ for each in given if isinstance(each, type)}
    return [cls for cls in classes if cls.__name__ not in taken]


def _plugin_advice(plan: Plan, given: Sequence[Path | type], wanted: Sequence[str]) -> str:
    pickled = plan.origin.python.pickled if plan.origin.python else {}
    given_names = {each.__name__ for each in given if isinstance(each, type)}
    if lacking := {n for typed in wanted if (n := names.find(typed, pickled.keys() - given_names))}:
        return (
            f"\nThe sweep has {names.listing(sorted(lacking))} only as a pickle, which a table "
            f"never loads. Give the class, or a file that defines it, with {flag('plugin')}"
        )
    if plan.merged:
        return f"\nA merged sweep brings no code. Give its rule's or metric's with {flag('plugin')}"
    if not all(each.exists() for each in given if isinstance(each, Path)):
        return f"\nIf a plugin file has moved, give its new path with {flag('plugin')}"
    return ""


def _load(plan: Plan, typed_rules: Sequence[str], metric: str, registry: Registry) -> Criteria:
    rules, source = {}, source_of(plan)
    for typed in typed_rules:
        name, cls = registry.find("rule", typed).name, registry.load("rule", typed)
        rules[name] = cls(cls.Options.parse(plan.rules.get(name, {})))
        refuse_oracle_on_whole_target(name, rules[name], plan.score_target)
    return Criteria(
        rules=rules,
        select_metric=source.metric_for(registry.load("metric", plan.select_metric)()),
        metric=source.metric_for(registry.load("metric", metric)()),
        basic_sums=source.basic_sums,
        metric_name=registry.find("metric", metric).name,
    )
