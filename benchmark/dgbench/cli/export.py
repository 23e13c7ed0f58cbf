"""`dgbench export` and `dgbench predict`."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dgbench import names
from dgbench.cli import options
from dgbench.errors import InputError

if TYPE_CHECKING:
    from dgbench.planning.plan import Plan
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
    final: bool,
    dataset: str | None,
    targets: tuple[str, ...],
    algorithms: tuple[str, ...],
    trial: int | None,
    rule: str | None,
    trials: int | None,
    candidates: int | None,
    force: bool,
    device: str,
    store: "Store",
    data_dir: str | None,
) -> None:
    """Train the selected model again, and save it with its preprocessing and class names."""
    from dgbench.cli import lookup
    from dgbench.export import choice, manifest
    from dgbench.export.retrain import Exporter
    from dgbench.selection import scope, selector
    from dgbench.selection.criteria import load_criteria
    from dgbench.training.devices import choose_device

    if final and trial is not None:
        raise click.UsageError("--final reads all trials, so it takes no --trial")
    whole = lookup.launched_plan(name, store)
    plan = scope.beginning(_exportable(whole, data_dir), trials, candidates)
    plan = scope.narrowed(plan, [dataset] if dataset else [], targets, algorithms)
    if len(plan.datasets) > 1:
        raise InputError(
            f"choose one of {names.listing(d.label for d in plan.datasets)}", "--dataset"
        )
    file = manifest.file_in(out or Path(f"{plan.origin.name}.safetensors"))
    _check_writable(file, force)
    if rule is None:
        its_rules = load_criteria(plan).rules
        rule = min(its_rules, key=lambda each: its_rules[each].oracle)
    criteria = load_criteria(plan, [rule], plan.select_metric)
    read = selector.reader(store, criteria)

    def relaunch() -> str:
        return lookup.relaunch_command(whole, store)

    if final:
        chosen = choice.final(plan, criteria, read, relaunch)
        [its_rule] = criteria.rules.values()
        if its_rule.extra_runs(chosen.run.dataset.roles(())):
            criteria = load_criteria(plan, ["training-domain"], plan.select_metric)
    else:
        chosen = choice.selected(plan, criteria, read, trial or 0, relaunch)
    options.tell(f"{chosen.reason}\n{options.settings_line(chosen.run.spec.hparams)}")
    with _progress() as progress:
        exporter = Exporter(plan, chosen, criteria, choose_device(device), progress)
        if exporter.source_has_changed:
            options.warn(f"the source of {chosen.run.algorithm.label} has changed since the launch")
        described, weights = exporter.export()
    about = described.about
    if final:
        options.tell(f"Trained on {names.listing(about['trained_on'])}, to step {about['step']}.")
    elif math.isclose(about["score"], about["recorded_score"], abs_tol=1e-9):
        options.tell("Trained again, it has the same score.")
    else:
        options.warn(
            f"trained again, it scores {about['score']:.4f}. Training repeats exactly only with "
            "the same code and CPU; the file records both scores"
        )
    _write(file, manifest.encode(described, weights))
    click.echo(file)


@click.command()
@click.argument("model_path", metavar="MODEL", type=click.Path(path_type=Path))
@click.argument("source", metavar="INPUT", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), help="A CSV file.  [default: stdout]"
)
@click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="OPTION=VALUE",
    help="How to read a table: delimiter, encoding, decimal, sheet or missing. Repeatable.",
)
@_force
@options.plugin_files
@options.device
@options.folders
def predict(
    model_path: Path,
    source: Path,
    out: Path | None,
    overrides: tuple[str, ...],
    force: bool,
    plugin_files: tuple[Path, ...],
    device: str,
    store: "Store",
    data_dir: str | None,
) -> None:
    """Print an exported model's predictions for a table, an .npz file, an image or a folder."""
    from dgbench.export.model import load_model
    from dgbench.planning.sweep_file import with_overrides
    from dgbench.report.tables.formats import spreadsheet_text
    from dgbench.training.devices import choose_device

    if out:
        _check_writable(out, force)
    model = load_model(model_path, plugin_files, choose_device(device))
    inputs = model.read(source, with_overrides({}, overrides))
    for text in inputs.warnings:
        options.warn(text)
    if model.is_transductive:
        options.warn("this method adapts to each batch of 256 examples, so their order matters")
    frame = model.predict_inputs(inputs)
    for column in frame.select_dtypes(exclude="number"):
        frame[column] = frame[column].map(spreadsheet_text)
    frame = frame.rename(columns=spreadsheet_text)
    if out:
        _write(out, frame.to_csv(index=False, lineterminator="\n").encode(errors="replace"))
    else:
        frame.to_csv(sys.stdout, index=False, lineterminator="\n")


def _exportable(plan: "Plan", data_dir: str | None) -> "Plan":
    if plan.imported_from:
        raise InputError(f"these runs were trained by {plan.imported_from}, and cannot be here")
    origin = plan.origin.model_copy(update={"data_dir": data_dir or plan.origin.data_dir})
    return plan.model_copy(update={"origin": origin})


def _check_writable(file: Path, force: bool) -> None:
    """Before the work, and not after it."""
    import tempfile

    if file.exists() and not force:
        raise InputError(f"{file} exists; choose another --out, or add --force")
    with _writing(file):
        tempfile.TemporaryFile(dir=next(p for p in file.absolute().parents if p.exists())).close()


def _write(file: Path, content: bytes) -> None:
    from dgbench.files import write_atomically

    with _writing(file):
        write_atomically(file, content)


@contextmanager
def _writing(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}") from error


@contextmanager
def _progress() -> Iterator[Callable[[int, int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Training")
        yield lambda step, steps: bar.update(task, completed=step, total=steps)
