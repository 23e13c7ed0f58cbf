"""`dgbench doctor`."""

import sys
from typing import TYPE_CHECKING, Literal

import click

from dgbench.cli import options

if TYPE_CHECKING:
    from dgbench.store import Store


@click.command()
@options.on
@options.device
@click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="slurm.KEY=VALUE",
    help="Set what the job asks of SLURM, as in a sweep file. Repeatable.",
)
@options.folders
def doctor(
    on: Literal["local", "slurm"],
    device: str,
    overrides: tuple[str, ...],
    store: "Store",
    data_dir: str | None,
) -> None:
    """Check that this machine trains correctly, time it, and print the settings that suit it."""
    from dgbench.workflow import doctor as workflow
    from dgbench.workflow.plan import Machine

    section, has_failed = None, False
    with options.reporting() as reporter:
        for finding in workflow.doctor(Machine(on, device), overrides, reporter):
            if section != (section := finding.section):
                click.echo(section)
            click.echo(f"  {'FAILED: ' * finding.is_fault}{finding.text}")
            has_failed |= finding.is_fault
    if has_failed:
        sys.exit(1)
