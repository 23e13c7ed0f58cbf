"""`dgbench store`."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import click

from dgbench import names
from dgbench.cli import options
from dgbench.errors import InputError

if TYPE_CHECKING:
    from dgbench.store import Store
    from dgbench.store.usage import Inventory, Item

_MOST_LISTED = 10


@click.group("store")
def store_() -> None:
    """See what the store holds, and make room in it."""


@store_.command()
@options.folders
def du(store: "Store", data_dir: str | None) -> None:
    """Show the room that the store takes, by kind of file and by sweep."""
    from rich.filesize import decimal

    from dgbench.store.usage import Kind

    inventory = _inventory(store)
    items = list(inventory.items())
    kinds = [(kind.value, [item for item in items if item.kind is kind]) for kind in Kind]
    options.echo_grid(
        ["what", "files", "size"],
        [
            [what, sum(item.files for item in its), decimal(sum(item.size for item in its))]
            for what, its in [*(pair for pair in kinds if pair[1]), ("total", items)]
        ],
    )
    sizes: Counter[str | None] = Counter()
    for item in items:
        sizes[item.run_id] += item.size
    rows = [
        [name, len(ids), decimal(sum(sizes[run_id] for run_id in ids))]
        for name, ids in inventory.run_ids.items()
    ]
    if rows:
        click.echo()
        options.echo_grid(["sweep", "runs", "size, with the runs that it shares"], rows)


@store_.command()
@click.option("--unused", is_flag=True, help="Also the results and checkpoints in no sweep.")
@click.option("--imported", is_flag=True, help="Also the imported results in no sweep.")
@click.option(
    "--forget",
    multiple=True,
    metavar="SWEEP",
    help="Also this sweep's plan and logs, which leaves its runs unused. Repeatable.",
)
@click.option("--dry-run", is_flag=True, help="List every path, and delete nothing.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@options.folders
def prune(
    unused: bool,
    imported: bool,
    forget: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    store: "Store",
    data_dir: str | None,
) -> None:
    """Delete old logs, replaced results and leftovers. It lists them, and asks first."""
    from dgbench.store.usage import WASTE, Kind, delete

    forgotten = [names.match(typed, store.sweeps.names(), "sweep") for typed in forget]
    kinds = [*WASTE, Kind.FORGOTTEN, *[Kind.UNUSED] * unused, *[Kind.IMPORTED] * imported]
    items = list(_inventory(store, forgotten).items())
    listed = [item for item in items if item.kind in kinds]
    for kind in kinds:
        _echo_items([item for item in listed if item.kind is kind], everything=dry_run)
    if spared := [item for item in items if item.kind is Kind.UNUSED and not unused]:
        options.tell(f"Keeping {_amount(spared)} of runs in no sweep; --unused deletes those too.")
    if spared := [item for item in items if item.kind is Kind.IMPORTED and not imported]:
        options.tell(
            f"Keeping {_amount(spared)} of imported runs in no sweep, which no launch can make "
            "again; --imported deletes those too."
        )
    if not listed:
        click.echo("Nothing to delete.")
    if dry_run or not listed:
        return
    if not (yes or click.confirm(f"Delete {_amount(listed)}?", err=True)):
        click.echo("Nothing was deleted.")
        return
    # Looked at anew, since a launch may have begun while the question stood.
    still = {item.path for item in _inventory(store, forgotten).items() if item.kind in kinds}
    try:
        deleted = [item for item in listed if item.path in still and delete(item, store)]
    except OSError as error:
        raise click.ClickException(f"cannot delete {error.filename}: {error.strerror}") from error
    click.echo(f"Deleted {_amount(deleted)}.")


def _inventory(store: "Store", forget: Collection[str] = ()) -> "Inventory":
    from dgbench.launch.slurm.queue import read_queue
    from dgbench.store.usage import Inventory

    if not store.exists():
        raise InputError(f"there is no store at {store.root}")
    queue = read_queue(e for name in store.sweeps.names() for e in store.sweeps.launches(name))
    inventory = Inventory(store, lambda e: queue.cannot_tell(e) or queue.is_live(e), forget)
    for name in filter(inventory.is_running, forget):
        raise InputError(f"{name} may still be running; `dgbench sweep cancel` stops it")
    return inventory


def _echo_items(items: Sequence["Item"], everything: bool) -> None:
    if not items:
        return
    click.echo(f"{items[0].kind.value}: {_amount(items)}")
    shown = items if everything else items[:_MOST_LISTED]
    for item in shown:
        click.echo(f"  {item.path}")
    if len(shown) < len(items):
        click.echo(f"  and {len(items) - len(shown):,} more, which --dry-run lists")


def _amount(items: Collection["Item"]) -> str:
    from rich.filesize import decimal

    files = names.count(sum(item.files for item in items), "file")
    return f"{files} ({decimal(sum(item.size for item in items))})"
