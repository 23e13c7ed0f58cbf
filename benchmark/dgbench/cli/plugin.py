"""`dgbench plugin`."""

import sys
import traceback
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dgbench.cli import options

if TYPE_CHECKING:
    from dgbench.checks import Check
    from dgbench.scaffold import ScaffoldKind
    from dgbench.store import Store


@click.group()
def plugin() -> None:
    """Start a plugin package, or check one."""


@plugin.command()
@click.argument("name")
@click.option(
    "--kind",
    type=click.Choice(["algorithm", "dataset", "rule"], case_sensitive=False),
    default="algorithm",
    show_default=True,
)
@options.folders
def new(name: str, kind: "ScaffoldKind", store: "Store", data_dir: str | None) -> None:
    """Write the package NAME/ here, with a working plugin called NAME, a test and a sweep."""
    from dgbench.scaffold import write_package

    for file in write_package(name, kind, Path()):
        click.echo(file)
    options.tell(
        f"Next:\n  pip install -e ./{name}\n  dgbench plugin check {name}\n"
        f"  dgbench sweep launch {name}/{name}.toml"
    )


@plugin.command()
@click.argument("name")
@click.option("--only", multiple=True, metavar="CHECK", help="Run just this check. Repeatable.")
@click.option("--traceback", "in_full", is_flag=True, help="Show where each failure came from.")
@options.plugin_files
@options.text_or_json
@options.folders
def check(
    name: str,
    only: tuple[str, ...],
    in_full: bool,
    plugin_files: tuple[Path, ...],
    output_format: str,
    store: "Store",
    data_dir: str | None,
) -> None:
    """Check what NAME promises: a package, a plugin file, or anything registered."""
    from dgbench import names
    from dgbench.checks import checks_for

    checks = checks_for(name, plugin_files, data_dir)
    if only:
        known = dict.fromkeys(each.name for each in checks)
        wanted = {"loads", *(names.match(typed, known, "check") for typed in only)}
        checks = [each for each in checks if each.name in wanted]
    verdicts, heading = [], None
    for each in checks:
        verdicts.append(verdict := _verdict(each, in_full))
        if output_format == "text":
            if heading != (heading := f"{each.kind} {each.plugin}"):
                click.echo(heading)
            detail = f": {verdict['detail']}" if verdict["detail"] else ""
            state = "FAILED" if verdict["state"] == "failed" else verdict["state"]
            click.echo(f"  {state:8}{each.name}{detail}")
    counts = Counter(verdict["state"] for verdict in verdicts)
    if output_format == "json":
        options.echo_json(verdicts)
    else:
        click.echo(", ".join(f"{counts[s]} {s}" for s in ("passed", "failed", "skipped")) + ".")
    sys.exit(1 if counts["failed"] else 0)


def _verdict(check: "Check", in_full: bool) -> dict[str, str]:
    from dgbench.checks import CheckFailed, CheckSkipped

    try:
        with redirect_stdout(sys.stderr):  # a plugin's prints are no part of a result
            state, detail = "passed", check() or ""
    except CheckSkipped as reason:
        state, detail = "skipped", str(reason)
    except CheckFailed as failure:
        state, detail = "failed", str(failure)
        if in_full:
            traceback.print_exception(failure)
    return {"kind": check.kind, "plugin": check.plugin, "name": check.name} | {
        "state": state,
        "detail": detail,
    }
