"""Measuring the store, and making room in it."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rich.filesize import decimal

from dgbench import names
from dgbench.caller import flag
from dgbench.errors import InputError, MachineError
from dgbench.launch.slurm.queue import read_queue
from dgbench.progress import SILENT, Reporter
from dgbench.store import Store
from dgbench.store.usage import SPARE, WASTE, Inventory, Item, Kind, delete
from dgbench.workflow.commands import command


@dataclass(frozen=True)
class Usage:
    #: What it is, its number of files, and its bytes. The last line is the total.
    by_kind: list[tuple[str, int, int]]
    #: Its name, its number of runs, and their bytes.
    by_sweep: list[tuple[str, int, int]]


@dataclass(frozen=True)
class Prunable:
    store: Store
    forgotten: Sequence[str]
    by_kind: dict[Kind, list[Item]]

    @property
    def items(self) -> list[Item]:
        return [item for items in self.by_kind.values() for item in items]


def store_usage(store: Store) -> Usage:
    inventory = _inventory(store)
    items = list(inventory.items())
    kinds = [(kind.value, [item for item in items if item.kind is kind]) for kind in Kind]
    sizes: Counter[str | None] = Counter()
    for item in items:
        sizes[item.run_id] += item.size
    return Usage(
        by_kind=[
            (what, sum(item.files for item in its), sum(item.size for item in its))
            for what, its in [*(pair for pair in kinds if pair[1]), ("total", items)]
        ],
        by_sweep=[
            (name, len(ids), sum(sizes[run_id] for run_id in ids))
            for name, ids in inventory.run_ids.items()
        ],
    )


def find_prunable(
    store: Store,
    unused: bool = False,
    imported: bool = False,
    forget: Sequence[str] = (),
    reporter: Reporter = SILENT,
    kept: Collection[str] = (),
) -> Prunable:
    """It deletes nothing. `kept` are the kinds of kept file to take if no sweep asks for them."""
    forgotten = [names.match(typed, store.sweeps.names(), "sweep") for typed in forget]
    kinds = [*WASTE, Kind.FORGOTTEN, *[Kind.UNUSED] * unused, *[Kind.IMPORTED] * imported]
    kinds += [spare for name, spare in SPARE.items() if name in kept]
    items = list(_inventory(store, forgotten).items())
    by_kind = {kind: [item for item in items if item.kind is kind] for kind in Kind}
    for name, spare in SPARE.items():
        if by_kind[spare] and name not in kept:
            reporter.tell(
                f"Keeping {amount(by_kind[spare])} of {spare.value}; {flag('kept', name)} deletes "
                "those too."
            )
    if (left := by_kind[Kind.UNUSED]) and not unused:
        reporter.tell(
            f"Keeping {amount(left)} of runs in no sweep; {flag('unused', True)} deletes those too."
        )
    if (left := by_kind[Kind.IMPORTED]) and not imported:
        reporter.tell(
            f"Keeping {amount(left)} of imported runs in no sweep, which no launch can make "
            f"again; {flag('imported', True)} deletes those too."
        )
    return Prunable(store, forgotten, {kind: by_kind[kind] for kind in kinds if by_kind[kind]})


def prune(found: Prunable) -> list[Item]:
    """Returns what it deleted. It looks again first, since a launch may have begun meanwhile."""
    now = _inventory(found.store, found.forgotten).items()
    still = {item.path for item in now if item.kind in found.by_kind}
    try:
        return [item for item in found.items if item.path in still and delete(item, found.store)]
    except OSError as error:
        raise MachineError(f"cannot delete {error.filename}: {error.strerror}") from error


def amount(items: Collection[Item]) -> str:
    files = names.count(sum(item.files for item in items), "file")
    return f"{files} ({decimal(sum(item.size for item in items))})"


def _inventory(store: Store, forget: Collection[str] = ()) -> Inventory:
    if not store.exists():
        raise InputError(f"there is no store at {store.root}")
    queue = read_queue(e for name in store.sweeps.names() for e in store.sweeps.launches(name))
    inventory = Inventory(store, lambda e: queue.cannot_tell(e) or queue.is_live(e), forget)
    for name in filter(inventory.is_running, forget):
        cancel = command("sweep cancel", name, store)
        raise InputError(f"{name} may still be running. To stop it: {cancel}")
    return inventory
