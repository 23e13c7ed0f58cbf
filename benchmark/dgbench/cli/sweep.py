"""`dgbench sweep`: the group, and the commands that look at or stop a launched sweep."""

from typing import TYPE_CHECKING

import click

from dgbench import names
from dgbench.cli import options
from dgbench.cli.launch import launch
from dgbench.cli.plan import plan
from dgbench.cli.status import status
from dgbench.errors import InputError

if TYPE_CHECKING:
    from dgbench.planning.plan import Plan, Run
    from dgbench.store import Store
    from dgbench.store.results import Failure

_MOST_LISTED = 20


@click.group(commands=[launch, plan, status])
def sweep() -> None:
    """Plan, launch and follow sweeps.

    SWEEP is a .toml file, the name of a bundled sweep, or the name of one launched before.
    """


@sweep.command()
@click.argument("name", metavar="SWEEP")
@click.option("--run", "run_id", metavar="ID", help="One run: its traceback or training curves.")
@click.option("--workers", is_flag=True, help="The workers' output, even if runs have failed.")
@options.folders
def logs(
    name: str, run_id: str | None, workers: bool, store: "Store", data_dir: str | None
) -> None:
    """Show the failed runs' tracebacks or, if none failed, the last launch's output."""
    from dgbench.cli import lookup

    launched = lookup.launched_plan(name, store)
    if run_id:
        _echo_run(lookup.run_with_id(launched, run_id), store)
    elif workers or not _echo_failures(launched, store):
        launches = [each.logs() for each in store.sweeps.launches(launched.origin.name)]
        for log in next(filter(None, reversed(launches)), []):
            click.echo(f"==> {log} <==\n{log.read_text(errors='replace')}")
        if launched.imported_from:
            options.tell(f"Its logs are in the folders that it came from: {launched.origin.text}")
        elif not any(launches):
            options.tell("No worker has written anything for this sweep.")


@sweep.command()
@click.argument("name", metavar="SWEEP")
@options.folders
def cancel(name: str, store: "Store", data_dir: str | None) -> None:
    """Stop this sweep's workers and jobs. They save first, and the next launch goes on."""
    from dgbench.cli import lookup
    from dgbench.launch.slurm.cluster import SlurmError
    from dgbench.launch.status import cancel as cancel_launches

    try:
        live, still_live = cancel_launches(lookup.launched_plan(name, store).origin.name, store)
    except SlurmError as error:
        raise click.ClickException(
            f"SLURM could not cancel the jobs: {error}\nThey were asked to stop through the store: "
            "those that run will save and end, and those that wait will end as they start"
        ) from error
    if still_live:
        raise click.ClickException(
            "some processes were asked to stop and have not; they may be suspended, or on a "
            "machine that is down"
        )
    click.echo("Stopped." if live else "Nothing was running.")


def _echo_failures(launched: "Plan", store: "Store") -> bool:
    """Runs that failed in the same way share one traceback."""
    from dgbench.launch.status import causes

    states = store.runs.states()
    found = causes((run for run in launched.runs() if states.get(run.id) == "failed"), store)
    for cause in found:
        click.echo(f"==> {names.count(len(cause.runs), 'run')} failed <==")
        for run in cause.runs[:_MOST_LISTED]:
            failure = store.runs.failure(run.id) if launched.imported_from else None
            click.echo(f"{run} in {failure.provenance.get('folder')}" if failure else run)
        click.echo(_in_full(cause.failure))
    return bool(found)


def _in_full(failure: "Failure") -> str:
    text = failure.traceback
    return text if failure.error in text else f"{text}{failure.error}\n"


def _echo_run(run: "Run", store: "Store") -> None:
    from dgbench.store.runs import DamagedFileError

    try:
        result = store.runs.result(run.id, sums=())
    except DamagedFileError as error:
        raise InputError(f"{error}; the next launch or import replaces it") from error
    click.echo(f"{run}: {store.runs.state(run.id) or 'has not ended'}")
    click.echo(options.settings_line(run.spec.hparams))
    if result:
        click.echo(options.settings_line(result.provenance))
        curves = list(dict.fromkeys(name for means in result.log for name in means))
        rows = [
            [step, *(f"{means[name]:.4g}" if name in means else "" for name in curves)]
            for step, means in zip(result.steps, result.log, strict=True)
        ]
        options.echo_grid(["step", *curves], rows)
    elif failure := store.runs.failure(run.id):
        click.echo(_in_full(failure))
