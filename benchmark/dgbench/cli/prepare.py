"""`dgbench data prepare`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from dgbench import names
from dgbench.cli import options
from dgbench.errors import blaming, under_key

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
@options.plugin_files
@options.folders
def prepare(
    name: str,
    given: tuple[Path, ...],
    unchecked: bool,
    overrides: tuple[str, ...],
    plugin_files: tuple[Path, ...],
    store: "Store",
    data_dir: str | None,
) -> None:
    """Download and unpack a dataset, unless it is there, and check that all of it can be read."""
    import platformdirs

    from dgbench.api.dataset import checked_examples
    from dgbench.planning.datasets import open_dataset
    from dgbench.planning.sweep_file import with_overrides
    from dgbench.registry import Registry

    registry = Registry(plugin_files)
    registry.require_files()
    name, cls = registry.find("dataset", name).name, registry.load("dataset", name)
    with under_key("--set"):
        chosen = cls.Options.parse(with_overrides({}, overrides))
    folder = Path(data_dir or platformdirs.user_cache_path("dgbench"))
    with blaming(name):
        cls(chosen, folder).fetch(given, verify=not unchecked)
        dataset = open_dataset(cls, chosen, str(folder))
        options.tell(f"Checking {name}.")
        total = sum(len(checked_examples(dataset, domain, 0).y) for domain in dataset.domains)
        dataset.fingerprint(0)  # decodes every image, which planning then need not do
    for note in dataset.table_notes:
        options.warn(note)
    click.echo(
        f"{name} is ready: {names.count(total, 'example')} of {len(dataset.classes):,} classes in "
        f"{len(dataset.domains):,} domains. The data directory is {folder}."
    )
