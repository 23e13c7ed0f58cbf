"""`dgbench table`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dgbench.cli import options

if TYPE_CHECKING:
    from dgbench.planning.plan import Plan
    from dgbench.store import Store


@click.command()
@click.argument("name", metavar="SWEEP")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["markdown", "latex", "csv"], case_sensitive=False),
    default="markdown",
    show_default=True,
    help="CSV has one unrounded line for each trial.",
)
@click.option("--rule", "rules", multiple=True, help="Repeatable.  [default: the sweep's rules]")
@click.option("--metric", default="accuracy", show_default=True, help="What to report.")
@options.plugin_files
@options.folders
def table(
    name: str,
    output_format: str,
    rules: tuple[str, ...],
    metric: str,
    plugin_files: tuple[Path, ...],
    store: "Store",
    data_dir: str | None,
) -> None:
    """Print a launched sweep's leaderboard."""
    from dgbench.cli import lookup

    echo_tables(
        lookup.launched_plan(name, store), store, output_format, rules, metric, plugin_files
    )


def echo_tables(
    plan: "Plan",
    store: "Store",
    output_format: str = "markdown",
    rules: Sequence[str] = (),
    metric: str = "accuracy",
    plugin_files: Sequence[Path] = (),
) -> None:
    from dgbench.cli import lookup
    from dgbench.report import formats, selection, statistics, tables
    from dgbench.report.criteria import load_criteria

    criteria = load_criteria(plan, rules, metric, plugin_files)
    rows = selection.select(plan, criteria, selection.reader(store, criteria))

    def relaunch(arguments: Sequence[str]) -> str:
        if plugin_files:  # a rule from one of them needs it at launch too
            files = [*plan.plugin_files, *map(str, plugin_files)]
            arguments = [*arguments, "--set", f"plugins={json.dumps(files, ensure_ascii=False)}"]
        return lookup.relaunch_command(plan, store, arguments)

    boards = tables.leaderboards(plan, criteria, rows, relaunch)
    if output_format != "csv":
        render = formats.latex if output_format == "latex" else formats.markdown
        click.echo(render(boards), nl=False)
        return
    click.echo(formats.csv(statistics.long_form(rows, criteria.metric_name)), nl=False)
    for board in boards:  # a CSV has no room for them
        options.tell(board.caption)
        for note in board.notes:
            options.tell(f"  {note.text} {note.command or ''}".rstrip())
