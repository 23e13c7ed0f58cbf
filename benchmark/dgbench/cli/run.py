"""`dgbench run`."""

import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dgbench.cli import options
from dgbench.errors import InputError

if TYPE_CHECKING:
    from dgbench.store import Store


@click.command()
@click.option("--algorithm", "-a", help="With --dataset and --target: what to train.")
@click.option("--dataset", "-d")
@click.option("--target", "-t", "targets", multiple=True, help="Repeat it to hold out several.")
@click.option("--trial", type=click.IntRange(0), default=0, show_default=True)
@click.option("--candidate", type=click.IntRange(0), default=0, help="0 is the defaults.")
@click.option("--steps", type=click.IntRange(1), help="[default: the dataset's]")
@options.overrides
@options.plugins
@click.option("--sweep", help="With --id: repeat one run of a launched sweep.")
@click.option("--id", "run_id", help="A run's id, or the start of it.")
@click.option("--rule", default="training-domain", show_default=True, help="What picks the step.")
@click.option("--metric", help="What to report.  [default: accuracy; in regression, rmse]")
@click.option(
    "--pdb", "debug", is_flag=True, help="Open the debugger where an exception is raised."
)
@options.device
@options.folders
def run(
    algorithm: str | None,
    dataset: str | None,
    targets: tuple[str, ...],
    trial: int,
    candidate: int,
    steps: int | None,
    overrides: tuple[str, ...],
    plugins: tuple[Path, ...],
    sweep: str | None,
    run_id: str | None,
    rule: str,
    metric: str | None,
    debug: bool,
    device: str,
    store: "Store",
    data_dir: str | None,
) -> None:
    """Train one run in the foreground, and print its selected step and score.

    It is for trying and debugging: it always trains, and stores nothing.

    \b
    dgbench run -a AFLAC -d BMNISTR-1 -t M0 --steps 300 --set hparams.gamma=10
    dgbench run --sweep my-sweep --id 3fa9 --pdb
    """
    from dgbench.workflow.run import RunRequest, find_run, plan_run, train_run

    described = algorithm or dataset or targets or trial or candidate or steps or overrides
    try:
        with options.reporting() as reporter:
            if sweep and run_id and not described:
                plan = options.launched_plan(sweep, store).with_data_dir(data_dir)
                chosen = find_run(plan, run_id)
            elif algorithm and dataset and targets and not (sweep or run_id):
                request = RunRequest(
                    algorithm, dataset, targets, trial, candidate, steps, overrides, plugins
                )
                plan, chosen = plan_run(request, data_dir, reporter)
            else:
                raise click.UsageError(
                    "give either --algorithm, --dataset and --target, or else only --sweep and --id"
                )
            click.echo(train_run(plan, chosen, rule, metric, plugins, device, reporter, store))
    except Exception as error:
        crash = error.__cause__ if isinstance(error, InputError | click.UsageError) else error
        if not debug or crash is None:
            raise
        import pdb

        traceback.print_exception(crash)
        pdb.post_mortem(crash.__traceback__)
        sys.exit(1)
