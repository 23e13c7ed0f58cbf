"""A sweep's declared comparisons, with their results."""

from dataclasses import dataclass

from dgbench.planning.plan import Plan
from dgbench.report.scores.measures import Measure
from dgbench.significance.difference import Difference


@dataclass(frozen=True)
class DeclaredTests:
    """They cover the whole sweep, under its first rule and its `select_metric`."""

    measure: Measure
    #: For each of the plan's declared pairs, the first row's score minus the second's.
    differences: dict[tuple[str, str], Difference]
    outdated: frozenset[str]
    #: Whether they decide the arrows of their pairs. In a table of several sweeps, the first's do.
    sets_marks: bool = False

    @property
    def plan(self) -> Plan:
        return self.measure.plan
