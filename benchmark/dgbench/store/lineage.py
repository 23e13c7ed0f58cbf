"""Ties a refined run's result to the very results that it was made from."""

import hashlib
from collections.abc import Container, Mapping
from contextlib import suppress
from typing import Any

from dgbench.planning.plan import Run
from dgbench.store import Store
from dgbench.store.results import Result
from dgbench.store.runs import DamagedFileError, UnreadableFileError

#: The sums that `checksum` reads.
SUMS = frozenset({"loss"})
#: In a refined run's provenance: each parent's checksum, by id.
PARENTS = "parents"
#: Also there: the step of each parent that had a checkpoint, by id and best first.
MEMBERS = "members"


def checksum(result: Result) -> str:
    """Takes a stored result. It stays the same if the run is repeated exactly, as for its files."""
    figures = repr(list(result.steps)).encode() + result.sums["loss"].tobytes()
    return hashlib.sha256(figures).hexdigest()[:16]


def differs(provenance: Mapping[str, Any], parents: Mapping[str, str]) -> bool:
    """Whether a refined run was made from other results than those with these checksums."""
    recorded = found if isinstance(found := provenance.get(PARENTS), dict) else {}
    return any(recorded.get(run_id) != now for run_id, now in parents.items())


def unused_parents(run: Run, provenance: Mapping[str, Any]) -> set[str]:
    used = provenance.get(MEMBERS)
    return {each.id for each in run.parents} - used.keys() if isinstance(used, dict) else set()


def is_stale(run: Run, store: Store, to_train: Container[str] = ()) -> bool:
    """Whether a finished run has a parent that has been trained again, or is about to be."""
    if not run.parents or any(parent.id in to_train for parent in run.parents):
        return bool(run.parents)
    with suppress(DamagedFileError, UnreadableFileError):
        results = {parent.id: store.runs.result(parent.id, SUMS) for parent in run.parents}
        now = {run_id: checksum(each) for run_id, each in results.items() if each}
        own = store.runs.result(run.id, sums=())
        return own is not None and differs(own.provenance, now)
    return False
