"""Finds the refined runs that cannot be made yet, so that no worker or job is started for them."""

from collections.abc import Iterable, Set

from dgbench.planning.plan import Run


class Waits:
    def __init__(self, runs: Iterable[Run]) -> None:
        #: The ids of each refined run's parents.
        self.parents = {run.id: run.spec.refine.parents for run in runs if run.spec.refine}

    def among(self, open_ids: Set[str]) -> list[str]:
        """Those of the open runs that have an open parent, in the plan's order."""
        return [
            run_id
            for run_id, parents in self.parents.items()
            if run_id in open_ids and any(each in open_ids for each in reversed(parents))
        ]
