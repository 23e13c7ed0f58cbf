"""`dgbench data`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from dgbench.cli import options
from dgbench.errors import blaming, under_key

if TYPE_CHECKING:
    from dgbench.store import Store


@click.group()
def data() -> None:
    """Look at datasets."""


@data.command()
@click.argument("name", metavar="DATASET")
@click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="OPTION=VALUE",
    help="Set one of the dataset's options, such as digits=original. Repeatable.",
)
@click.option("--trial", type=click.IntRange(0), default=0, help="For data that vary by trial.")
@options.plugin_files
@options.text_or_json
@options.folders
def describe(
    name: str,
    overrides: tuple[str, ...],
    trial: int,
    plugin_files: tuple[Path, ...],
    output_format: str,
    store: "Store",
    data_dir: str | None,
) -> None:
    """Show a dataset's card, its defaults, and its examples by domain and class."""
    from dgbench.planning.datasets import card, class_counts, open_dataset
    from dgbench.planning.sweep_file import Training, with_overrides
    from dgbench.registry import Registry

    registry = Registry(plugin_files)
    registry.require_files()
    name, cls = registry.find("dataset", name).name, registry.load("dataset", name)
    with under_key("--set"):
        given = cls.Options.parse(with_overrides({}, overrides))
    with blaming(name):
        dataset = open_dataset(cls, given, data_dir)
        counts = class_counts(dataset, trial)
    defaults = {key: getattr(dataset, key) for key in Training.model_fields}
    if output_format == "json":
        about = {"name": name, "input_shape": dataset.input_shape, "defaults": defaults}
        options.echo_json(about | {"options": given.model_dump(mode="json"), "domains": counts})
        return
    click.echo(f"{name}\n\n{card(cls)}\n\nInput shape: {tuple(dataset.input_shape)}")
    click.echo(f"Options: {options.settings_line(given.model_dump()) or 'none'}")
    click.echo(f"Defaults: {options.settings_line(defaults)}\n")
    rows = [[label, *(each[label] for each in counts.values())] for label in dataset.classes]
    totals = ["total", *(sum(each.values()) for each in counts.values())]
    options.echo_grid(["class", *counts], [*rows, totals])
