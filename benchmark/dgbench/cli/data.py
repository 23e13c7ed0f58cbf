"""`dgbench data`."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dgbench import names
from dgbench.cli import options
from dgbench.cli.prepare import prepare

if TYPE_CHECKING:
    from dgbench.dependence import Dependence
    from dgbench.store import Store
    from dgbench.workflow.data import Description, LabelSummary

_MOST_DOMAIN_COLUMNS, _MOST_COLUMNS = 8, 200


@click.group()
def data() -> None:
    """Get datasets, and look at them."""


data.add_command(prepare)


@data.command()
@click.argument("name", metavar="DATASET")
@click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="OPTION=VALUE",
    help="Set one of the dataset's options, such as digits=original. Repeatable.",
)
@click.option(
    "--target",
    "targets",
    multiple=True,
    help="Leave this domain, or drawn target, out of the entropies. Repeatable.",
)
@click.option(
    "--sweep", metavar="SWEEP", help="Take the dataset, with its options, from this sweep."
)
@click.option("--trial", type=click.IntRange(0), default=0, help="For data that vary by trial.")
@options.plugins
@options.text_or_json
@options.folders
def describe(
    name: str,
    overrides: tuple[str, ...],
    targets: tuple[str, ...],
    sweep: str | None,
    trial: int,
    plugins: tuple[Path, ...],
    output_format: str,
    store: "Store",
    data_dir: str | None,
) -> None:
    """Show a dataset's card, counts, columns and faults, and how label and domain depend.

    DATASET may also be a sweep file that has one dataset.
    """
    from dgbench.workflow.data import DatasetRequest, describe_dataset

    request = DatasetRequest(name, overrides, plugins, data_dir, sweep)
    with options.reporting() as reporter:
        described = describe_dataset(request, store, targets, trial, reporter)
    if output_format == "json":
        options.echo_json(described.as_dict())
    else:
        _echo_description(described, has_targets=bool(targets))


def _echo_description(described: "Description", has_targets: bool) -> None:
    facts = described.as_dict()
    click.echo(
        f"{described.name}\n\n{described.card}\n\nInput shape: {tuple(facts['input_shape'])}"
    )
    shown = {key: value for key, value in facts["options"].items() if value not in (None, [])}
    click.echo(f"Options: {names.assignments(shown) or 'none'}")
    click.echo(
        "\n".join([f"Defaults: {names.assignments(facts['defaults'])}", *facts["notes"], ""])
    )
    if described.labels:
        _echo_labels(described.labels, described.dataset.classes[0])
    else:
        _echo_counts(described.counts, "class")
    if groups := [f"{g} ({', '.join(map(str, its))})" for g, its in facts["class_groups"].items()]:
        click.echo(f"\nGroups: {'; '.join(groups)}\n")
    if described.group_counts:
        _echo_counts(described.group_counts, "group")
    if facts["columns"]:
        _echo_columns(facts["columns"])
    if described.findings:
        click.echo("\nFindings:")
    for each in described.findings:
        bullet = "  ! " if each.serious else "  - "
        indents: dict[str, Any] = {"initial_indent": bullet, "subsequent_indent": "    "}
        click.echo(textwrap.fill(each.in_full, 100, break_on_hyphens=False, **indents))
    sources = len(described.sources)
    scope = f"the {names.count(sources, 'source')}" if has_targets else f"all {sources} domains"
    _echo_dependence(
        described.dependence, scope + " with exact labels" * bool(described.group_counts)
    )


def _echo_counts(counts: Mapping[str, Mapping[str, int]], kind: str) -> None:
    """With many domains and fewer classes, the domains are the rows."""
    classes = list(next(iter(counts.values())))
    domains = names.apart_from([kind], list(counts), "domain")
    rows = zip(classes, names.apart_from(["domain", "total"], classes, kind), strict=True)
    grid: list[Sequence[Any]] = [
        [kind, *domains],
        *([shown, *(each[label] for each in counts.values())] for label, shown in rows),
        ["total", *(sum(each.values()) for each in counts.values())],
    ]
    if len(counts) > max(len(classes), _MOST_DOMAIN_COLUMNS):
        grid = list(zip(["domain", *counts], *grid[1:], strict=True))
    options.echo_grid(grid[0], grid[1:])


def _echo_labels(labels: Mapping[str, "LabelSummary"], name: str) -> None:
    """Shows the digits that tell the domains apart, whatever the label's units."""
    spread = max(each.sd for each in labels.values())
    digits = max(0, 2 - math.floor(math.log10(spread or 1)))
    rows = [[d, size, *(f"{n:,.{digits}f}" for n in rest)] for d, (size, *rest) in labels.items()]
    click.echo(f"The label {name}, by domain:")
    options.echo_grid(["domain", "examples", "mean", "sd", "least", "median", "most"], rows)


def _echo_columns(columns: Sequence[Mapping[str, str]]) -> None:
    click.echo()
    rows = [list(each.values()) for each in columns[:_MOST_COLUMNS]]
    options.echo_grid(["column", "role", "read as", "details"], rows)
    if rest := len(columns) - len(rows):
        click.echo(f"And {rest:,} more, which --format json lists.")


def _echo_dependence(dependence: "Dependence", scope: str) -> None:
    y = "class y"
    if (share := dependence.variance_between) is not None:
        click.echo(f"\nOver {scope}, {share:.1%} of the label's variance lies between domains.")
        y = "the label's fifth y"
    click.echo(f"\nDomain d and {y}, over {scope}, with entropies in nats:")
    click.echo(f"  H(d)          = {dependence.entropy:.6f}")
    click.echo(f"  H(d|y)        = {dependence.entropy_given_class:.6f}")
    if dependence.ratio is not None:
        click.echo(f"  H(d|y) / H(d) = {dependence.ratio:.6f}")
    click.echo(textwrap.fill(dependence.meaning(), 100))
