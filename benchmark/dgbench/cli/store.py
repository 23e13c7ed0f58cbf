"""`dgbench store`."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from dgbench import names
from dgbench.cli import options

if TYPE_CHECKING:
    from dgbench.store import Store

_MOST_LISTED = 10
_KEPT = click.Choice(["predictions", "weights"], case_sensitive=False)


@click.group("store")
def store_() -> None:
    """Share and merge results, see what the store holds, and make room in it."""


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
    "--kept",
    type=_KEPT,
    multiple=True,
    help="Also the kept files of this kind that no sweep asks for. Repeatable.",
)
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
    kept: tuple[str, ...],
    forget: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    store: "Store",
    data_dir: str | None,
) -> None:
    """Delete old logs, replaced results and leftovers. It lists them, and asks first."""
    from dgbench.workflow import storage

    with options.reporting() as reporter:
        found = storage.find_prunable(store, unused, imported, forget, reporter, kept)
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


@store_.command()
@click.argument("name", metavar="SWEEP")
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.zip",
    help="The file to write.",
)
@click.option(
    "--kept", type=_KEPT, multiple=True, help="Add the kept files of this kind. Repeatable."
)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@options.folders
def pack(
    name: str, out: Path, kept: tuple[str, ...], force: bool, store: "Store", data_dir: str | None
) -> None:
    """Write a sweep's plan and results to one file, without local paths."""
    from rich.filesize import decimal

    from dgbench.workflow.sharing import pack_sweep

    plan = options.launched_plan(name, store)
    with options.reporting() as reporter:
        packed = pack_sweep(plan, store, out, force, reporter, kept)
    files = f" and {names.count(packed.kept_files, 'kept file')}" if kept else ""
    click.echo(
        f"Packed {names.count(packed.results, 'result')}{files} in {out} ({decimal(packed.size)})."
    )


@store_.command()
@click.argument("source", metavar="FOLDER_OR_PACK", type=click.Path(path_type=Path))
@click.option(
    "--keep",
    type=click.Choice(["ours", "theirs"], case_sensitive=False),
    help="Which side wins a conflict. Without it, a conflict changes nothing.",
)
@options.folders
def merge(
    source: Path, keep: Literal["ours", "theirs"] | None, store: "Store", data_dir: str | None
) -> None:
    """Take the results and sweeps of another store, or of a pack."""
    from dgbench.workflow.sharing import merge_store

    with options.reporting() as reporter:
        merged = merge_store(source, store, keep, reporter)
    click.echo(merged)
