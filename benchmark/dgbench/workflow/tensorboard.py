"""Copying a sweep's curves from the store to TensorBoard's files. Workers know nothing of it."""

from pathlib import Path

from dgbench import names
from dgbench.errors import InputError
from dgbench.planning.plan import Plan
from dgbench.progress import SILENT, Reporter
from dgbench.report import tensorboard
from dgbench.selection import scope
from dgbench.store import Store
from dgbench.workflow.curves import follow, wanted_curves
from dgbench.workflow.scores import Query
from dgbench.workflow.status import watch_sweep


def write_tensorboard(
    plan: Plan,
    store: Store,
    query: Query,
    out: Path | None = None,
    with_targets: bool = False,
    watch: bool = False,
    reporter: Reporter = SILENT,
) -> Path:
    """Returns the folder. With `watch`, it keeps it up to date until nothing runs or is queued."""
    tensorboard.require_package()
    out = out or Path(f"{plan.origin.name}-tensorboard")
    part = scope.beginning(plan, query.trials, query.candidates)
    part = scope.narrowed(part, query.datasets, query.targets, query.algorithms)
    wanted = wanted_curves(plan, query.metric, query.plugins, True, with_targets, reporter)
    if with_targets:
        reporter.warn("these curves show the targets; choosing by them is tuning on the target")
    left, shown = {run.id: run for run in part.runs()}, set()
    for _ in watch_sweep(plan, store) if watch else [None]:
        for each in follow(list(left.values()), store, wanted):
            try:
                out.mkdir(parents=True, exist_ok=True)
                tensorboard.write(out / tensorboard.folder_of(each.run), each.curves)
            except OSError as error:
                raise InputError(f"cannot write to {out}: {error.strerror}") from error
            if each.curves:
                shown.add(each.run.id)
            if each.result:
                del left[each.run.id]
    reporter.tell(f"Wrote the curves of {names.count(len(shown), 'run')}.")
    return out
