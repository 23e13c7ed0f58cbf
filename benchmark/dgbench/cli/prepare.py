"""`dgbench data prepare`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from dgbench.cli import options

if TYPE_CHECKING:
    from dgbench.store import Store


@click.command()
@click.argument("name", metavar="DATASET")
@click.option(
    "--from",
    "given",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    help="An archive that you have, in place of its download. Repeatable.",
)
@click.option(
    "--unchecked", is_flag=True, help="Take archives whose checksums are not the published ones."
)
@click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="OPTION=VALUE",
    help="Set one of the dataset's options, such as digits=original. Repeatable.",
)
@options.plugins
@options.folders
def prepare(
    name: str,
    given: tuple[Path, ...],
    unchecked: bool,
    overrides: tuple[str, ...],
    plugins: tuple[Path, ...],
    store: "Store",
    data_dir: str | None,
) -> None:
    """Download and unpack a dataset, unless it is there, and check that all of it can be read."""
    from dgbench.workflow.data import DatasetRequest, prepare_dataset

    request = DatasetRequest(name, overrides, plugins, data_dir)
    with options.reporting() as reporter:
        click.echo(prepare_dataset(request, given, not unchecked, reporter))
