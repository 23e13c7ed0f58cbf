"""Claiming runs for a worker, and giving up those that keep crashing."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from dgbench.launch.forks import SharedFlag
from dgbench.planning.plan import Run
from dgbench.planning.shared_updates import Runs
from dgbench.store import Store
from dgbench.store.launches import Event, Launch, taken_over
from dgbench.store.lease import Holder
from dgbench.store.results import Failure
from dgbench.store.run_claims import Claim, ClaimLostError

#: A run that has to start again this often without reaching a new checkpoint is marked as failed.
MOST_SETBACKS = 3
_GATHER_SECONDS = 1.0
_TURN_POLL_SECONDS = 0.25
_WORKER_DIED = "its worker died (out of memory, a crash in native code, or too slow to stop)"


def claim_each(
    runs: Runs, store: Store, holder: Holder, stop: SharedFlag
) -> Iterator[tuple[Run, Claim]]:
    """Claims in order. A worker that has won an earlier run gets a moment to claim the rest."""
    deadline = 0.0
    for run in runs:
        while time.monotonic() < deadline and not store.claims.is_held(run.id):
            if store.runs.state(run.id) or stop.wait(_GATHER_SECONDS / 50):
                break
        if not stop.is_set() and (claim := store.claims.acquire(run.id, holder)):
            yield run, claim
        elif run is runs[0]:
            deadline = time.monotonic() + _GATHER_SECONDS


def is_last_chance(run: Run, store: Store, launch: Launch) -> bool:
    return store.claims.count_setbacks(run.id, launch.key) == MOST_SETBACKS - 1


@contextmanager
def taking_turns(lock: Path, stop: SharedFlag) -> Iterator[None]:
    with lock.open("a") as file:  # for writing, or NFS would refuse the lock
        _wait_for_turn(file, stop)
        yield


def _wait_for_turn(file: IO[str], stop: SharedFlag) -> None:
    """Waits for the job's lock.

    Runs that crashed together twice are trained one at a time, so that only the run that causes the
    crash is marked as failed.
    """
    import fcntl  # not on Windows, where `status` still imports this module

    while not stop.is_set():
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            stop.wait(_TURN_POLL_SECONDS)
        except OSError:  # the file system has no locks, so there are no turns
            return
        else:
            return


def fail_if_too_many_setbacks(claim: Claim, launch: Launch) -> Event | None:
    """Marks the run as failed if it has had too many setbacks.

    The count is kept in the store, because a run may crash its whole job.
    """
    dead = claim.taken_from if claim.taken_from and claim.taken_from.launch == launch.key else None
    try:
        if dead:
            claim.add_setback(_WORKER_DIED)
        if len(causes := claim.setbacks()) < MOST_SETBACKS:
            return None
        error = f"{causes[-1]}; it got no further in {MOST_SETBACKS} attempts"
        logs = launch.logs(dead.worker) if dead else []
        claim.fail(Failure(error=error, traceback="".join(map(last_lines, logs)), provenance={}))
    except ClaimLostError:
        return taken_over(claim.run_id)
    return Event("failed", claim.run_id, text=error)


def last_lines(log: Path, count: int = 60) -> str:
    with log.open(encoding="utf-8", errors="replace") as file:
        return "".join(deque(file, count))
