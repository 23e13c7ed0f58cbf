"""`dgbench sweep launch`."""

import sys
from typing import TYPE_CHECKING, Literal

import click

from dgbench.cli import options

if TYPE_CHECKING:
    from dgbench.store import Store


@click.command()
@click.argument("name", metavar="SWEEP")
@options.overrides
@options.on
@options.workers
@click.option(
    "--wait",
    is_flag=True,
    help="Replace lost SLURM jobs until the sweep is complete. A local launch always waits.",
)
@click.option(
    "--rerun",
    multiple=True,
    metavar="ALGORITHM",
    help="Train this algorithm's runs again, setting the old results aside. Repeatable.",
)
@click.option(
    "--replay/--no-replay",
    default=None,
    help="Replay small networks' steps as CUDA graphs, or not.  "
    "[default: as the sweep's `replay` says, which is on]",
)
@options.device
@options.folders
def launch(
    name: str,
    overrides: tuple[str, ...],
    on: Literal["local", "slurm"],
    workers: int | None,
    wait: bool,
    rerun: tuple[str, ...],
    replay: bool | None,
    device: str,
    store: "Store",
    data_dir: str | None,
) -> None:
    """Train what the sweep still lacks, and print its leaderboard."""
    from dgbench.workflow.launch import launch_sweep
    from dgbench.workflow.lookup import SweepRequest
    from dgbench.workflow.plan import Machine

    request = SweepRequest(name, overrides, data_dir).with_replay(replay)
    machine = Machine(on, device, workers)
    with options.reporting() as reporter:
        launched = launch_sweep(request, store, machine, rerun, wait, reporter)
    if launched.has_ended:
        from dgbench.workflow.scores import Query
        from dgbench.workflow.table import TableStyle, make_table

        query = Query(plugins=launched.classes)
        click.echo(make_table(launched.plan, store, query, TableStyle()), nl=False)
    if launched.next_step:
        click.echo(launched.next_step, err=True)
    if launched.failures:
        click.echo(launched.failures, err=True)
        sys.exit(1)
