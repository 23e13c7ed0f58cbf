"""The sweep key `patience`: what planning refuses with it, and what it warns of."""

import math
from collections.abc import Callable, Iterable, Mapping

from dgbench.api.selection import SelectionRule
from dgbench.errors import InputError
from dgbench.planning.datasets import extra_runs
from dgbench.planning.plan import DatasetPlan


def check_rules(rules: Mapping[str, SelectionRule], datasets: Iterable[DatasetPlan]) -> None:
    """Raises InputError if a rule cannot select among runs that end at different steps."""
    for dataset in (d for d in datasets if any(row.patience for row in d.algorithms)):
        targets = dict.fromkeys(
            dataset.roles_of(each) for trial in dataset.targets for each in trial
        )
        for name, rule in rules.items():
            if rule.needs_all_steps:
                cause = "it needs runs that are trained for all their steps"
            elif any(extra_runs(name, rule, each) for each in targets):
                # Cut to their shared steps, they would all end with the most impatient of them.
                cause = (
                    "it compares a candidate's runs step by step, and patience would end each of "
                    "them at another step"
                )
            else:
                continue
            raise InputError(f"the rule {name} cannot be used with patience: {cause}")


def warn_if_idle(dataset: DatasetPlan, warn: Callable[[str], None]) -> None:
    evaluations = math.ceil(dataset.steps / dataset.eval_every)
    for patience in sorted({a.patience.evaluations for a in dataset.algorithms if a.patience}):
        if patience + 1 >= evaluations:  # the first evaluation only sets the score to beat
            warn(
                f"{dataset.label}: patience = {patience:,} cannot end a run early, since a run has "
                f"only {evaluations:,} evaluations. Lower it, or lower eval_every"
            )
