"""Options and output that several commands share."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dgbench import names
from dgbench.display import Display
from dgbench.progress import Reporter
from dgbench.workflow import MAX_WORKERS

if TYPE_CHECKING:
    from dgbench.planning.plan import Plan
    from dgbench.store import Store


def _open_store(context: click.Context, parameter: click.Parameter, root: Path) -> "Store":
    from dgbench.workflow.lookup import open_store

    return open_store(root)


store = click.option(
    "--store",
    type=click.Path(file_okay=False, path_type=Path),
    default="results/store",
    envvar="DGBENCH_STORE",
    show_default=True,
    show_envvar=True,
    callback=_open_store,
    help="Where runs are kept.",
)
data_dir = click.option(
    "--data-dir",
    type=click.Path(file_okay=False, resolve_path=True),
    envvar="DGBENCH_DATA",
    show_envvar=True,
    help="Where datasets are kept.  [default: the user's cache]",
)
overrides = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Set a key of the sweep file: a dotted key and a TOML value. Repeatable.",
)
plugins = click.option(
    "--plugin",
    "plugins",
    type=click.Path(dir_okay=False, resolve_path=True, path_type=Path),
    multiple=True,
    help="A plugin file that is not installed. Repeatable.",
)
device = click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda", "mps"], case_sensitive=False),
    default="auto",
    show_default=True,
    help="What to train on.",
)
on = click.option(
    "--on",
    type=click.Choice(["local", "slurm"], case_sensitive=False),
    default="local",
    show_default=True,
    help="Where to run.",
)
workers = click.option(
    "--workers",
    type=click.IntRange(1, MAX_WORKERS),
    help="How many processes train at once.  "
    "[default: as cores and GPU memory allow; on SLURM, as max_jobs allows]",
)
text_or_json = click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
    show_default=True,
)


def folders(command: Any) -> Any:
    """Every command takes both, even one that needs neither, so a script can always pass them."""
    return store(data_dir(command))


@contextmanager
def reporting() -> Iterator[Reporter]:
    """Shows messages and progress on stderr. The progress bar lasts until the block ends."""
    with Display() as display:
        yield Reporter(display)


def launched_plan(sweep: str, store: "Store") -> "Plan":
    from dgbench.workflow import lookup

    with reporting() as reporter:
        return lookup.launched_plan(sweep, store, reporter)


def echo_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def echo_json_array(items: Iterable[object]) -> None:
    """One item to a line, written as they come, since there may be a million."""
    sys.stdout.write("[")
    for position, item in enumerate(items):
        sys.stdout.write(f"{',' if position else ''}\n{json.dumps(item)}")
    click.echo("\n]")


def echo_grid(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    click.echo(names.grid(header, rows))
