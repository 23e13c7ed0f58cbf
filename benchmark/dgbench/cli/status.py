"""`dgbench sweep status`."""

import json
from typing import TYPE_CHECKING

import click

from dgbench.cli import options, streams

if TYPE_CHECKING:
    from dgbench.store import Store


@click.command()
@click.argument("name", metavar="SWEEP")
@click.option("--watch", is_flag=True, help="Keep it up to date, until nothing runs or is queued.")
@options.text_or_json
@options.folders
def status(
    name: str, watch: bool, output_format: str, store: "Store", data_dir: str | None
) -> None:
    """Show the runs that are done, running, pending and failed, and the jobs behind them."""
    from dgbench.workflow.status import sweep_status, watch_sweep

    plan, shown = options.launched_plan(name, store), None
    for now in watch_sweep(plan, store) if watch else [sweep_status(plan, store)]:
        if output_format == "json":
            text = json.dumps(now.as_dict(), indent=None if watch else 2)
        else:
            text = now.as_text()
        if text != shown:
            if watch and output_format == "text":
                click.clear()
            click.echo(shown := text)
        if streams.output_error():  # nobody is watching
            return
