"""`dgbench data`."""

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
    from dgbench.workflow.data import Description

_MOST_DOMAIN_COLUMNS = 8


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
    """Show a dataset's card and counts, what may be wrong with it, and how class and domain depend.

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
    _echo_counts(described.counts, "class")
    if groups := [f"{g} ({', '.join(map(str, its))})" for g, its in facts["class_groups"].items()]:
        click.echo(f"\nGroups: {'; '.join(groups)}\n")
    if described.group_counts:
        _echo_counts(described.group_counts, "group")
    if described.findings:
        click.echo("\nFindings:")
    for each in described.findings:
        bullet = "  ! " if each.serious else "  - "
        click.echo(
            textwrap.fill(each.in_full, 100, initial_indent=bullet, subsequent_indent="    ")
        )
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


def _echo_dependence(dependence: "Dependence", scope: str) -> None:
    click.echo(f"\nDomain d and class y, over {scope}, with entropies in nats:")
    click.echo(f"  H(d)          = {dependence.entropy:.6f}")
    click.echo(f"  H(d|y)        = {dependence.entropy_given_class:.6f}")
    if dependence.ratio is not None:
        click.echo(f"  H(d|y) / H(d) = {dependence.ratio:.6f}")
    click.echo(textwrap.fill(dependence.meaning(), 100))
