"""The rules and metrics that a table is made with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dgbench import names
from dgbench.api.metric import Metric, Scores, Sums
from dgbench.api.selection import SelectionRule, refuse_oracle_on_whole_target
from dgbench.errors import InputError
from dgbench.planning.datasets import extra_runs
from dgbench.planning.plan import Plan
from dgbench.registry import Registry
from dgbench.store.results import RECORDED_SUMS

#: Why an imported sweep has no other metric.
NO_COUNTS = "record each split's accuracy alone, and no counts, classes, losses or features"


class RecordedAccuracy(Metric):
    """The accuracy that another tool recorded."""

    needs = RECORDED_SUMS

    def compute(self, sums: Sums) -> Scores:
        accuracy, splits = (sums[name][:, 0] for name in RECORDED_SUMS)
        if (splits != 1).any():
            raise InputError(f"splits cannot be pooled, since imported runs {NO_COUNTS}")
        return accuracy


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
        counts = [] if isinstance(self.metric, RecordedAccuracy) else ["examples"]
        return {*counts, *self.metric.needs, *self.select_metric.needs, *of_rules}


def load_criteria(
    plan: Plan, rules: Sequence[str] = (), metric: str = "accuracy", more_files: Sequence[Path] = ()
) -> Criteria:
    """By default, the sweep's own rules. Any other rule or metric applies to it as well."""
    rules = rules or list(plan.rules)
    if metric.casefold() != "accuracy":
        refuse_without_counts(plan, f"the metric {metric}")
    files = [*map(Path, plan.plugin_files), *(file.resolve() for file in more_files)]
    providers = [
        *(plan.rule_plugins.get(names.find(name, plan.rule_plugins) or "") for name in rules),
        plan.metric_plugins.get(names.find(metric, plan.metric_plugins) or ""),
        plan.metric_plugins[plan.select_metric],
    ]
    try:
        # Other plugins are left unimported if possible: they may well import torch.
        only = set(filter(None, providers))
        criteria = _load(plan, rules, metric, Registry(files, only=only))
    except InputError:
        try:
            criteria = _load(plan, rules, metric, Registry(files))
        except InputError as error:
            if not all(file.exists() for file in files):
                error.problem += "\nIf a plugin file has moved, give its new path with --plugin."
            raise
    return _for_imported(plan, criteria) if plan.imported_from else criteria


def refuse_without_counts(plan: Plan, wanted: str) -> None:
    """Raises InputError if the sweep is imported. `wanted` is what needs more than accuracies."""
    if plan.imported_from:
        raise InputError(
            f"{wanted} is not available for {plan.origin.name}: it was imported from "
            f"{plan.imported_from}, whose runs {NO_COUNTS}"
        )


def _for_imported(plan: Plan, criteria: Criteria) -> Criteria:
    for name, rule in criteria.rules.items():
        if rule.needs:
            refuse_without_counts(plan, f"the rule {name}")
        for dataset in plan.datasets if name not in plan.rules else ():
            if extra_runs(name, rule, dataset.roles(dataset.targets[0][0].domains)):
                raise InputError(
                    f"the rule {name} needs extra runs, such as ones that hold out a pair of "
                    f"domains, and none were imported into {plan.origin.name}"
                )
    return replace(criteria, select_metric=RecordedAccuracy(), metric=RecordedAccuracy())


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
