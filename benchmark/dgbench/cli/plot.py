"""`dgbench plot`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dgbench.cli import options
from dgbench.cli.reading import Query, query_options, read_sheets, tell_notes
from dgbench.errors import InputError

if TYPE_CHECKING:
    from dgbench.store import Store


@click.command()
@click.argument("name", metavar="SWEEP")
@click.option("--by", metavar="HPARAM", required=True, help="The hyperparameter on the x axis.")
@click.option(
    "--out",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .png, .pdf or .svg file.  [default: SWEEP-HPARAM.png]",
)
@query_options
@options.folders
def plot(name: str, out: Path | None, store: "Store", data_dir: str | None, **query: Any) -> None:
    """Plot the target score against a hyperparameter, and print the file's path.

    It reads the target's scores, so it is analysis: never choose a value from it. With
    --rule-score, each rule's own score is drawn too.
    """
    from dgbench.cli import lookup
    from dgbench.report import plots

    if out and out.suffix[1:].casefold() not in plots.FORMATS:
        raise InputError(f"--out {out}: the name should end in .{', .'.join(plots.FORMATS)}")
    plan = lookup.launched_plan(name, store)
    asked = Query(**query)
    sheets, rule_scores = read_sheets(plan, store, replace(asked, rule_score=False)), []
    if asked.rule_score:
        rule_scores = read_sheets(plan, store, replace(asked, metric=None, classes=(), probe=False))
    out = out or Path(f"{plan.origin.name}-{query['by']}.png".replace("/", "-"))
    plots.save(sheets, out, rule_scores)
    tell_notes(sheets)
    click.echo(out)
