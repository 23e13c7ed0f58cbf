"""`dgbench store`."""

from typing import TYPE_CHECKING

import click

from dgbench.cli import options

if TYPE_CHECKING:
    from dgbench.store import Store

_MOST_LISTED = 10


@click.group("store")
def store_() -> None:
    """See what the store holds, and make room in it."""


@store_.command()
@options.folders
def du(store: "Store", data_dir: str | None) -> None:
    """Show the room that the store takes, by kind of file and by sweep."""
    from rich.filesize import decimal

    from dgbench.workflow.storage import store_usage

    usage = store_usage(store)
    rows = [[what, files, decimal(size)] for what, files, size in usage.by_kind]
    options.echo_grid(["what", "files", "size"], rows)
    if rows := [[name, runs, decimal(size)] for name, runs, size in usage.by_sweep]:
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
    from dgbench.workflow import storage

    with options.reporting() as reporter:
        found = storage.find_prunable(store, unused, imported, forget, reporter)
    for kind, items in found.by_kind.items():
        click.echo(f"{kind.value}: {storage.amount(items)}")
        shown = items if dry_run else items[:_MOST_LISTED]
        for item in shown:
            click.echo(f"  {item.path}")
        if len(shown) < len(items):
            click.echo(f"  and {len(items) - len(shown):,} more, which --dry-run lists")
    if not found.items:
        click.echo("Nothing to delete.")
    elif dry_run:
        return
    elif yes or click.confirm(f"Delete {storage.amount(found.items)}?", err=True):
        click.echo(f"Deleted {storage.amount(storage.prune(found))}.")
    else:
        click.echo("Nothing was deleted.")
