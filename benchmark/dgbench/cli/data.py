"""`dgbench data`."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dgbench import names
from dgbench.cli import options
from dgbench.cli.prepare import prepare
from dgbench.errors import InputError, blaming, dotted, under_key

if TYPE_CHECKING:
    from dgbench import Dataset, Options
    from dgbench.dependence import Dependence
    from dgbench.store import Store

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
@options.plugin_files
@options.text_or_json
@options.folders
def describe(
    name: str,
    overrides: tuple[str, ...],
    targets: tuple[str, ...],
    sweep: str | None,
    trial: int,
    plugin_files: tuple[Path, ...],
    output_format: str,
    store: "Store",
    data_dir: str | None,
) -> None:
    """Show a dataset's card and counts, what may be wrong with it, and how class and domain depend.

    DATASET may also be a sweep file that has one dataset.
    """
    from dgbench.dependence import Dependence
    from dgbench.planning.datasets import card, class_counts, open_dataset, sources_without
    from dgbench.planning.inspection import findings
    from dgbench.planning.sweep_file import Training

    name, cls, given = _find(name, sweep, overrides, plugin_files, store)
    with blaming(name):
        dataset = open_dataset(cls, given, data_dir)
        counts = class_counts(dataset, trial)
    with under_key("--target"), blaming(name):
        sources = sources_without(targets, dataset, trial)
    coarse = {domain: counts.pop(domain) for domain in dataset.coarse_domains}
    with blaming(name):
        found = findings(dataset, trial, counts)
    dependence = Dependence.of([list(counts[domain].values()) for domain in sources])
    settled = dataset.options.model_dump(mode="json")
    defaults = {key: getattr(dataset, key) for key in Training.model_fields}
    if output_format == "json":
        options.echo_json(
            {
                "name": name,
                "input_shape": dataset.input_shape,
                "defaults": defaults,
                "options": settled,
                "notes": list(dataset.table_notes),
                "domains": counts,
                "findings": {each.kind: each.text for each in found},
                "class_groups": {name: list(each) for name, each in dataset.class_groups.items()},
                "coarse_domains": coarse,
                "dependence": {"sources": sources, **asdict(dependence), "ratio": dependence.ratio},
            }
        )
        return
    click.echo(f"{name}\n\n{card(cls)}\n\nInput shape: {tuple(dataset.input_shape)}")
    shown = {key: value for key, value in settled.items() if value not in (None, [])}
    click.echo(f"Options: {options.settings_line(shown) or 'none'}")
    click.echo(
        "\n".join([f"Defaults: {options.settings_line(defaults)}", *dataset.table_notes, ""])
    )
    _echo_counts(counts, "class")
    if dataset.class_groups:
        groups = (f"{g} ({', '.join(map(str, each))})" for g, each in dataset.class_groups.items())
        click.echo(f"\nGroups: {'; '.join(groups)}\n")
    if coarse:
        _echo_counts(coarse, "group")
    if found:
        click.echo("\nFindings:")
    for each in found:
        bullet = "  ! " if each.serious else "  - "
        click.echo(textwrap.fill(each.text, 100, initial_indent=bullet, subsequent_indent="    "))
    scope = (
        f"the {names.count(len(sources), 'source')}" if targets else f"all {len(sources)} domains"
    )
    _echo_dependence(dependence, scope + (" with exact labels" if coarse else ""))


def _find(
    name: str, sweep: str | None, overrides: Sequence[str], files: Sequence[Path], store: "Store"
) -> tuple[str, type["Dataset"], "Options"]:
    """The dataset's label, class and options."""
    from dgbench.cli import lookup
    from dgbench.planning import sweep_file
    from dgbench.planning.resolve import Resolver
    from dgbench.registry import Registry

    is_file = sweep is None and name.casefold().endswith(".toml")
    if sweep is None and not is_file:
        registry = Registry(files)
        registry.require_files()
        name, cls = registry.find("dataset", name).name, registry.load("dataset", name)
        with under_key("--set"):
            return name, cls, cls.Options.parse(sweep_file.with_overrides({}, overrides))
    origin = lookup.origin_to_launch(sweep or name, (), None, store)
    with blaming(origin.file or origin.name):
        parsed = sweep_file.parse(origin)
        registry = Registry([*(file.resolve() for file in parsed.plugins), *files])
        if is_file and len(parsed.datasets) > 1:
            choices = names.listing(parsed.datasets)
            raise InputError(f"choose one of {choices}: data describe DATASET --sweep {name}")
        label = parsed.datasets[0] if is_file else names.match(name, parsed.datasets, "dataset")
        its_own = [f"dataset.{dotted(label)}.{override}" for override in overrides]
        origin = origin.model_copy(update={"overrides": (*origin.overrides, *its_own)})
        folder = sweep_file.folder_of(origin)
        resolver = Resolver(sweep_file.parse(origin), folder, registry, options.warn)
        entries = resolver.datasets()
        label = names.match(label, entries, "dataset")
        hierarchy = resolver.hierarchies(entries).get(label)
        return label, entries[label].cls, entries[label].told_of(hierarchy)


def _echo_counts(counts: Mapping[str, Mapping[str, int]], kind: str) -> None:
    """With many domains and fewer classes, the domains are the rows."""
    classes = list(next(iter(counts.values())))
    grid: list[Sequence[Any]] = [
        [kind, *counts],
        *([label, *(each[label] for each in counts.values())] for label in classes),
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
