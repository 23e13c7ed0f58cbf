"""Where a sweep stands, and stopping it. Neither needs torch or submitit."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from dgbench.launch.worker import STOP_GRACE_SECONDS
from dgbench.planning.plan import Plan, Run
from dgbench.store import Store
from dgbench.store.claims import Activity
from dgbench.store.runs import State


@dataclass(frozen=True, slots=True)
class RunStatus:
    run: Run
    state: State | Literal["running", "pending"]
    activity: Activity | None


def statuses(plan: Plan, store: Store) -> Iterator[RunStatus]:
    # In this order, a run that ends in between is seen as ended rather than as pending.
    active = store.claims.active()
    ended = store.runs.states()
    for run in plan.runs():
        activity = active.get(run.id)
        yield RunStatus(run, ended.get(run.id) or ("running" if activity else "pending"), activity)


def cancel(name: str, store: Store) -> tuple[int, int]:
    """Asks this sweep's launches to save and stop. Returns how many were live, and still are.

    It goes through a file and sends no signal, so it works from any machine that sees the store
    and cannot hit another process.
    """
    launches = store.sweeps.launches(name)
    live = still_live = [launch for launch in launches if launch.is_live()]
    for launch in launches:  # all of them: a dead launcher's worker may be starting up unseen
        launch.request_stop()
    deadline = time.monotonic() + STOP_GRACE_SECONDS + 10
    while still_live and time.monotonic() < deadline:
        time.sleep(0.1)
        still_live = [launch for launch in still_live if launch.is_live()]
    return len(live), len(still_live)
