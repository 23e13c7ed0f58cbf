"""The state and the curves of runs, whether they have ended or not."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dgbench.errors import InputError
from dgbench.launch.slurm.queue import survey
from dgbench.planning.plan import Plan, Run
from dgbench.progress import SILENT, Reporter
from dgbench.selection.criteria import load_metric
from dgbench.selection.curves import Curves, Loss, Wanted, curves_of
from dgbench.store import Store
from dgbench.store.results import Result
from dgbench.store.runs import DamagedFileError, UnreadableFileError


@dataclass(frozen=True)
class Followed:
    run: Run
    #: As in the DataFrame `runs`.
    state: str
    #: The last step that it is known to have made.
    step: int
    curves: Curves
    result: Result | None = None


class Unfinished:
    """What is happening to the runs that have no result.

    Make it before reading results, so that a run that ends in between is seen to have ended.
    """

    def __init__(self, store: Store) -> None:
        claims, queue = survey(store, [])
        self._store, self._active = store, queue.living(claims)
        self._begun = set(store.claims.begun())

    def state(self, run_id: str) -> Literal["running", "paused", "missing"]:
        if run_id in self._active:
            return "running"
        is_saved = run_id in self._begun and self._store.claims.has_checkpoint(run_id)
        return "paused" if is_saved else "missing"


def wanted_curves(
    plan: Plan,
    metric: str | None = None,
    plugins: Sequence[Path | type] = (),
    per_domain: bool = False,
    with_targets: bool = False,
    reporter: Reporter = SILENT,
) -> Wanted:
    """`metric`, the sweep's `select_metric`, accuracy or rmse, and loss, if its runs have them."""
    metrics = dict([load_metric(plan, metric, plugins)] if metric else [])
    for name in dict.fromkeys([plan.select_metric, plan.default_metric]):
        try:
            metrics.setdefault(*load_metric(plan, name, plugins))
        except InputError as error:
            reporter.warn(f"the curve of {name} is left out: {error}")
    metrics.setdefault("loss", Loss())
    return Wanted(metrics, per_domain, plan.score_target if with_targets else None)


def follow(runs: Iterable[Run], store: Store, wanted: Wanted) -> Iterator[Followed]:
    unfinished, needs = Unfinished(store), wanted.needs
    for run in runs:
        try:
            result = store.runs.result(run.id, needs)
        except (DamagedFileError, UnreadableFileError) as error:
            fault = "damaged" if isinstance(error, DamagedFileError) else "unreadable"
            yield Followed(run, fault, 0, {})
            continue
        if result:
            state: str = "missing" if result.provenance.get("excused") else result.state
            step = result.provenance.get("last_step") or max(result.steps, default=0)
            yield Followed(run, state, step, curves_of(run, result, wanted), result)
        else:
            step, figures = store.claims.so_far(run.id, needs)
            state = store.runs.state(run.id) or unfinished.state(run.id)
            yield Followed(run, state, step, curves_of(run, figures, wanted) if figures else {})
