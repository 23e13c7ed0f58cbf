"""Merging another store or a pack, from Python. See docs/sharing.md."""

from pathlib import Path

from dgbench.python_api import calls
from dgbench.python_api.calls import PathLike
from dgbench.sharing.merging import Merged, Side
from dgbench.workflow import lookup, sharing


@calls.checked
def merge_store(
    source: PathLike, store: PathLike | None = None, *, keep: Side | None = None
) -> Merged:
    """Takes the results and sweeps of `source`, which is a store's folder or a pack, into `store`.

    Raises InputError, and changes nothing, if the two conflict and `keep` is not given.
    """
    with calls.reporting() as reporter:
        opened = lookup.open_store(store)
        return sharing.merge_store(Path(source).expanduser(), opened, keep, reporter)
