"""`dgbench export` and `dgbench predict`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dgbench.cli import options

if TYPE_CHECKING:
    from dgbench.store import Store

_force = click.option("--force", is_flag=True, help="Replace the file if it exists.")


@click.command()
@click.argument("name", metavar="SWEEP")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="A .safetensors file, or a folder for one.  [default: SWEEP.safetensors]",
)
@click.option(
    "--final",
    is_flag=True,
    help="Choose a setting by its scores on held-out domains, and train it on all domains.",
)
@click.option("--run", metavar="ID", help="Export this run's model. The start of its id is enough.")
@click.option(
    "--step", type=click.IntRange(1), help="With --run.  [default: the one that the rule selects]"
)
@click.option("--dataset", help="Needed if the sweep has several.")
@click.option("--target", "targets", multiple=True, help="The domain that it never saw.")
@click.option(
    "--algorithm", "algorithms", multiple=True, help="Choose among these alone. Repeatable."
)
@click.option("--trial", type=click.IntRange(0), help="Counted from 0.  [default: 0]")
@click.option("--rule", help="[default: the sweep's first that is no oracle]")
@click.option("--trials", type=click.IntRange(1), metavar="N", help="Only the first N trials.")
@click.option("--candidates", type=click.IntRange(1), metavar="K", help="Only the first K.")
@_force
@options.device
@options.folders
def export(
    name: str,
    out: Path | None,
    force: bool,
    device: str,
    store: "Store",
    data_dir: str | None,
    **query: Any,
) -> None:
    """Save the selected model with its preprocessing and class names.

    Unless the sweep kept its weights, it is trained again.
    """
    from dgbench.workflow.export import ModelQuery, export_model

    plan = options.launched_plan(name, store).with_data_dir(data_dir)
    with options.reporting() as reporter:
        file = export_model(plan, store, ModelQuery(**query), out, force, device, reporter)
    click.echo(file)


@click.command()
@click.argument("model_path", metavar="MODEL", type=click.Path(path_type=Path))
@click.argument("source", metavar="INPUT")
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), help="A CSV file.  [default: stdout]"
)
@click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="OPTION=VALUE",
    help="An option of the dataset, or how to read a table: delimiter, encoding, decimal, sheet "
    "or missing. Repeatable.",
)
@click.option("--domain", "domains", multiple=True, help="Of a dataset: only this. Repeatable.")
@click.option("--trial", type=click.IntRange(0), help="Of a dataset.  [default: the model's]")
@click.option("--sweep", help="Take the dataset, with its options, from this sweep.")
@_force
@options.plugins
@options.device
@options.folders
def predict(
    model_path: Path,
    source: str,
    out: Path | None,
    overrides: tuple[str, ...],
    force: bool,
    plugins: tuple[Path, ...],
    device: str,
    store: "Store",
    data_dir: str | None,
    **part: Any,
) -> None:
    """Print an exported model's predictions.

    INPUT is a table, an .npz file, an image, a folder of images, or the name of a dataset.
    """
    from dgbench.workflow.export import predict
    from dgbench.workflow.predict_on_dataset import NamedDataset

    inputs = NamedDataset(source, store, data_dir, **part).or_file()
    with options.reporting() as reporter:
        frame = predict(model_path, inputs, out, overrides, force, plugins, device, reporter)
    if not out:
        frame.to_csv(sys.stdout, index=False, lineterminator="\n")
