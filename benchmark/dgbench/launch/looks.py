"""Ends a sweep at the first look at which all its declared comparisons are decided.

The plan is then cut to that look's trials. Everything else, from workers to tables, sees a smaller
sweep.
"""

from collections import deque
from collections.abc import Callable, Collection

from dgbench import names
from dgbench.errors import InputError
from dgbench.planning.plan import Plan
from dgbench.selection import scope
from dgbench.selection.criteria import load_criteria
from dgbench.store import Store
from dgbench.store.launches import Launch


class Looks:
    """Takes each of a plan's early looks once, as soon as the compared rows have its trials."""

    def __init__(self, plan: Plan, store: Store, warn: Callable[[str], None]) -> None:
        self._plan, self._store, self._warn = plan, store, warn
        self._ahead = [look for look in plan.looks if look < plan.trials]
        runs = plan.only(plan.compared_rows).runs() if self._ahead else ()
        #: The trial and id of each compared run that has not been seen to end, in order of trial.
        self._awaited = deque((run.spec.trial, run.id) for run in runs)

    def decided_plan(self) -> Plan | None:
        """The plan as far as the deciding look, if one has been reached since the last call."""
        while self._ahead and self._has_reached(self._ahead[0]):
            plan = scope.beginning(self._plan, self._ahead.pop(0), None)
            if self._is_decided(plan):
                self._ahead = []
                return plan
        return None

    def stop_if_decided(self, launch: Launch) -> Plan | None:
        """Stores the shorter plan, unless a later launch has put another in this one's place."""
        if plan := self.decided_plan():
            if launch.plan() == self._plan:
                launch.save_plan(plan)
            if self._store.sweeps.plan(plan.origin.name) == self._plan:
                self._store.sweeps.save(plan)
        return plan

    def _is_decided(self, plan: Plan) -> bool:
        # SciPy is slow to import.
        from dgbench.selection.declared import compared_rows, declared_differences

        try:
            classes = plan.origin.given_criteria()
            criteria = load_criteria(plan, [plan.first_rule], plan.select_metric, classes)
            rows = compared_rows(plan, self._store, criteria)
            return all(each.is_real for each in declared_differences(plan, rows).values())
        except InputError as error:  # a fault in a rule should not stop the training
            self._warn(f"the look after {names.count(plan.trials, 'trial')} failed: {error}")
            return False

    def _has_reached(self, look: int) -> bool:
        while self._awaited and self._awaited[0][0] < look:
            if not self._store.runs.state(self._awaited[0][1]):
                return False
            self._awaited.popleft()
        return True


def as_far_as_needed(
    plan: Plan, store: Store, warn: Callable[[str], None], rerun: Collection[str] = ()
) -> Plan:
    """The plan, without the trials after a look that the stored results already decide."""
    compared = plan.only(plan.compared_rows).datasets
    if any(row.label in rerun for dataset in compared for row in dataset.with_bases):
        return plan
    return Looks(plan, store, warn).decided_plan() or plan


def why_it_stops(plan: Plan) -> str:
    which = "The declared comparison" if len(plan.declared) == 1 else "Every declared comparison"
    return f"{which} is decided after {plan.trials} of {plan.looks[-1]} trials: no more are needed."
