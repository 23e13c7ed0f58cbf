"""The rules and metrics that a table is made with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dgbench import names
from dgbench.api.metric import Metric
from dgbench.api.selection import SelectionRule, refuse_oracle_on_whole_target
from dgbench.errors import InputError
from dgbench.planning.plan import Plan
from dgbench.registry import Registry


@dataclass(frozen=True)
class Criteria:
    rules: Mapping[str, SelectionRule]
    #: What the rules maximise.
    select_metric: Metric
    #: What is reported.
    metric: Metric
    metric_name: str

    @property
    def needs(self) -> set[str]:
        of_rules = [name for rule in self.rules.values() for name in rule.needs]
        return {"examples", *self.metric.needs, *self.select_metric.needs, *of_rules}


def load_criteria(
    plan: Plan, rules: Sequence[str] = (), metric: str = "accuracy", more_files: Sequence[Path] = ()
) -> Criteria:
    """By default, the sweep's own rules. Any other rule or metric applies to it as well."""
    rules = rules or list(plan.rules)
    files = [*map(Path, plan.plugin_files), *(file.resolve() for file in more_files)]
    providers = [
        *(plan.rule_plugins.get(names.find(name, plan.rule_plugins) or "") for name in rules),
        plan.metric_plugins.get(names.find(metric, plan.metric_plugins) or ""),
        plan.metric_plugins[plan.select_metric],
    ]
    try:
        # Other plugins are left unimported if possible: they may well import torch.
        return _load(plan, rules, metric, Registry(files, only=set(filter(None, providers))))
    except InputError:
        pass
    try:
        return _load(plan, rules, metric, Registry(files))
    except InputError as error:
        if not all(file.exists() for file in files):
            error.problem += "\nIf a plugin file has moved, give its new path with --plugin."
        raise


def _load(plan: Plan, typed_rules: Sequence[str], metric: str, registry: Registry) -> Criteria:
    rules = {}
    for typed in typed_rules:
        name, cls = registry.find("rule", typed).name, registry.load("rule", typed)
        rules[name] = cls(cls.Options.parse(plan.rules.get(name, {})))
        refuse_oracle_on_whole_target(name, rules[name], plan.score_target)
    return Criteria(
        rules=rules,
        select_metric=registry.load("metric", plan.select_metric)(),
        metric=registry.load("metric", metric)(),
        metric_name=registry.find("metric", metric).name,
    )
