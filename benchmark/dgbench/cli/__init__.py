"""The `dgbench` command. Each subcommand parses, calls `workflow`, and prints.

Subcommands import what they call when they run, so that `--help` is quick and the commands that
only read results never load torch.
"""

import errno
from typing import Any

import click

from dgbench.caller import command_line
from dgbench.cli import (
    data,
    doctor,
    export,
    importing,
    listing,
    plot,
    plugin,
    repeats,
    report,
    run,
    store,
    sweep,
    table,
)
from dgbench.errors import InputError, LaunchError, LaunchStoppedError, MachineError


class _BadInput(click.ClickException):
    exit_code = 2


class _Main(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except KeyboardInterrupt:  # click would print "Aborted!" and exit with 1
            ctx.exit(130)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if name and command and not ctx.resilient_parsing:
            repeats.warn_of_conflicts(name, command, rest, ctx)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with command_line():
                return super().invoke(ctx)
        except InputError as error:
            raise _BadInput(str(error)) from error
        except LaunchStoppedError as stop:
            click.echo(stop, err=True)
            ctx.exit(130)
        except (LaunchError, MachineError) as error:
            raise click.ClickException(str(error)) from error
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise click.ClickException(str(error)) from error
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(cls=_Main, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dgbench")
def main() -> None:
    """Train on some domains, and score on one never seen.

    Start with: dgbench sweep launch quickstart
    """


for command in (
    sweep.sweep,
    table.table,
    plot.plot,
    report.report,
    importing.import_,
    export.export,
    export.predict,
    run.run,
    listing.list_,
    data.data,
    plugin.plugin,
    store.store_,
    doctor.doctor,
):
    main.add_command(command)
