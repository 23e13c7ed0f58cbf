"""`dgbench sweep`: the group, and the commands that look at or stop a launched sweep."""

from collections import Counter, defaultdict
from typing import TYPE_CHECKING

import click

from dgbench import names
from dgbench.cli import options
from dgbench.cli.launch import launch
from dgbench.cli.plan import plan
from dgbench.errors import InputError

if TYPE_CHECKING:
    from dgbench.planning.plan import Plan, Run
    from dgbench.store import Store

_MOST_LISTED = 20


@click.group(commands=[launch, plan])
def sweep() -> None:
    """Plan, launch and follow sweeps.

    SWEEP is a .toml file, the name of a bundled sweep, or the name of one launched before.
    """


@sweep.command()
@click.argument("name", metavar="SWEEP")
@options.text_or_json
@options.folders
def status(name: str, output_format: str, store: "Store", data_dir: str | None) -> None:
    """Count the runs that are done, running, pending and failed."""
    from dgbench.cli import lookup
    from dgbench.launch.status import statuses

    launched = lookup.launched_plan(name, store)
    states: Counter[str] = Counter()
    running = []
    for each in statuses(launched, store):
        states[each.state] += 1
        if each.state == "running" and each.activity:
            steps = f"step {each.activity.step:,} of {each.run.spec.steps:,}"
            running.append(f"  {each.run}: {steps}, on {each.activity.holder.host}")
    counts = {state: states[state] for state in ("done", "running", "pending", "failed")}
    counts["done"] += states["diverged"]
    if output_format == "json":
        options.echo_json(counts | {"diverged": states["diverged"], "total": states.total()})
        return
    summary = ", ".join(f"{number:,} {state}" for state, number in counts.items())
    diverged = f" ({states['diverged']:,} of those done diverged)" if states["diverged"] else ""
    click.echo(f"{launched.origin.name}: {names.count(states.total(), 'run')}: {summary}{diverged}")
    for line in running[:_MOST_LISTED]:
        click.echo(line)
    if counts["failed"]:
        click.echo(f"Tracebacks: {lookup.command('sweep logs', name, store)}")
    live = any(each.is_live() for each in store.sweeps.launches(launched.origin.name))
    if counts["pending"] + counts["failed"] and not live:
        click.echo(f"No launch is running. To go on: {lookup.relaunch_command(launched, store)}")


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
        _echo_run(lookup.find_run(launched, run_id), store)
    elif workers or not _echo_failures(launched, store):
        launches = [each.logs() for each in store.sweeps.launches(launched.origin.name)]
        for log in next(filter(None, reversed(launches)), []):
            click.echo(f"==> {log} <==\n{log.read_text(errors='replace')}")
        if not any(launches):
            options.tell("No worker has written anything for this sweep.")


@sweep.command()
@click.argument("name", metavar="SWEEP")
@options.folders
def cancel(name: str, store: "Store", data_dir: str | None) -> None:
    """Stop this sweep's workers. They save first, and the next launch goes on."""
    from dgbench.cli import lookup
    from dgbench.launch.status import cancel as cancel_launches

    live, still_live = cancel_launches(lookup.launched_plan(name, store).origin.name, store)
    if still_live:
        raise click.ClickException(
            "some processes were asked to stop and have not; they may be suspended, or on a "
            "machine that is down"
        )
    click.echo("Stopped." if live else "Nothing was running.")


def _echo_failures(launched: "Plan", store: "Store") -> bool:
    """Runs that failed in the same way share one traceback."""
    states = store.runs.states()
    alike: dict[str, list[Run]] = defaultdict(list)
    for run in launched.runs():
        if states.get(run.id) == "failed" and (failure := store.runs.failure(run.id)):
            text = failure.traceback
            alike[text if failure.error in text else f"{text}{failure.error}\n"].append(run)
    for text, runs in alike.items():
        click.echo(f"==> {names.count(len(runs), 'run')} failed <==")
        for run in runs[:_MOST_LISTED]:
            click.echo(run)
        click.echo(text)
    return bool(alike)


def _echo_run(run: "Run", store: "Store") -> None:
    from dgbench.store.runs import DamagedFileError

    try:
        result = store.runs.result(run.id, sums=())
    except DamagedFileError as error:
        raise InputError(f"{error}; the next launch trains the run again") from error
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
        click.echo(failure.traceback or failure.error)
