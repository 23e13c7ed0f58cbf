"""`dgbench list`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dgbench.cli import options
from dgbench.errors import InputError

if TYPE_CHECKING:
    from dgbench.registry import Offer, Registry
    from dgbench.store import Store

_WHAT = ["algorithms", "datasets", "rules", "backbones", "metrics", "sweeps", "plugins"]


@click.command("list")
@click.argument("what", type=click.Choice(_WHAT, case_sensitive=False))
@options.plugin_files
@options.text_or_json
@options.folders
def list_(
    what: str,
    plugin_files: tuple[Path, ...],
    output_format: str,
    store: "Store",
    data_dir: str | None,
) -> None:
    """List what is available. Anything broken is shown with its error."""
    entries = _sweeps(store) if what == "sweeps" else _registered(what, plugin_files)
    if output_format == "json":
        options.echo_json(entries)
    else:
        rows = [
            [e["name"], f"BROKEN: {e['error']}" if e["error"] else e["summary"]] for e in entries
        ]
        options.echo_grid(["name", "summary"], rows)


def _registered(what: str, plugin_files: tuple[Path, ...]) -> list[dict[str, Any]]:
    from dgbench.registry import Registry

    registry = Registry(plugin_files)
    if what == "plugins":
        return [
            dataclasses.asdict(plugin)
            | {"summary": ", ".join(o.name for o in registry.offers if o.plugin is plugin)}
            for plugin in registry.plugins
        ]
    for plugin in registry.plugins:
        if plugin.error:
            options.warn(f"the plugin {plugin.name} is broken: {plugin.error}")
    return [_entry(offer, registry) for offer in registry.offers if f"{offer.kind}s" == what]


def _entry(offer: "Offer", registry: "Registry") -> dict[str, Any]:
    entry = {"name": offer.name, "plugin": offer.plugin.name, "summary": "", "error": None}
    try:
        docstring = registry.load(offer.kind, offer.name).__doc__ or ""
    except InputError as error:
        return entry | {"error": str(error)}
    return entry | {"summary": docstring.strip().partition("\n")[0]}


def _sweeps(store: "Store") -> list[dict[str, Any]]:
    from dgbench.planning.sweep_file import bundled_sweeps

    # A bundled sweep's first line is a comment that says what it is.
    summaries = {
        name: origin.text.partition("\n")[0].lstrip("# ")
        for name, origin in bundled_sweeps().items()
    }
    bundled, launched = set(summaries), store.sweeps.names()
    summaries |= {name: "Launched in this store." for name in launched if name not in bundled}
    return [
        {
            "name": name,
            "summary": summary,
            "bundled": name in bundled,
            "launched": name in launched,
            "error": None,
        }
        for name, summary in summaries.items()
    ]
