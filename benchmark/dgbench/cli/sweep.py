"""`dgbench sweep`: the group, and the commands that look at or stop a launched sweep."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dgbench.cli import options, query_options
from dgbench.cli.launch import launch
from dgbench.cli.plan import plan
from dgbench.cli.status import status

if TYPE_CHECKING:
    from dgbench.store import Store


@click.group(commands=[launch, plan, status])
def sweep() -> None:
    """Plan, launch and follow sweeps.

    SWEEP is a .toml file, the name of a bundled sweep, or the name of one launched before.
    """


@sweep.command()
@click.argument("name", metavar="SWEEP")
@click.option("--run", "run_id", metavar="ID", help="One run: its state, curves and traceback.")
@click.option("--workers", is_flag=True, help="The workers' output, even if runs have failed.")
@options.folders
def logs(
    name: str, run_id: str | None, workers: bool, store: "Store", data_dir: str | None
) -> None:
    """Show the failed runs' tracebacks or, if none failed, the last launch's output."""
    from dgbench.workflow.logs import sweep_logs

    plan = options.launched_plan(name, store)
    with options.reporting() as reporter:
        for text in sweep_logs(plan, store, run_id, workers, reporter):
            click.echo(text)


@sweep.command()
@click.argument("name", metavar="SWEEP")
@click.option(
    "--out",
    "-o",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to write to.  [default: SWEEP-tensorboard]",
)
@click.option("--watch", is_flag=True, help="Keep it up to date, until nothing runs or is queued.")
@click.option("--with-targets", is_flag=True, help="Add finished runs' scores on their targets.")
@click.option("--metric", help="One more, beside the sweep's select_metric, accuracy and loss.")
@query_options.runs
@options.folders
def tensorboard(
    name: str,
    out: Path | None,
    watch: bool,
    with_targets: bool,
    store: "Store",
    data_dir: str | None,
    **query: Any,
) -> None:
    """Write the runs' losses and source validation for TensorBoard, and print the folder."""
    from dgbench.workflow.scores import Query
    from dgbench.workflow.tensorboard import write_tensorboard

    plan = options.launched_plan(name, store)
    with options.reporting() as reporter:
        out = write_tensorboard(plan, store, Query(**query), out, with_targets, watch, reporter)
    click.echo(out)


@sweep.command()
@click.argument("name", metavar="SWEEP")
@options.folders
def cancel(name: str, store: "Store", data_dir: str | None) -> None:
    """Stop this sweep's workers and jobs. They save first, and the next launch goes on."""
    from dgbench.workflow.status import cancel_sweep

    was_running = cancel_sweep(options.launched_plan(name, store), store)
    click.echo("Stopped." if was_running else "Nothing was running.")
