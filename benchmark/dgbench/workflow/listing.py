"""Listing what is available. Each entry has a `name`, a `summary` and an `error`.

An algorithm or a refinement also has its `tasks`.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dgbench.errors import InputError
from dgbench.planning.sweep_file import bundled_sweeps
from dgbench.planning.tasks import supported_tasks
from dgbench.progress import SILENT, Reporter
from dgbench.registry import Offer, Registry
from dgbench.store import Store


def list_available(
    what: str, store: Store, plugins: Sequence[Path] = (), reporter: Reporter = SILENT
) -> list[dict[str, Any]]:
    """`what` is "sweeps", "plugins", or the plural of a kind of plugin."""
    if what == "sweeps":
        return _sweeps(store)
    registry = Registry(plugins)
    if what == "plugins":
        return [
            dataclasses.asdict(plugin)
            | {"summary": ", ".join(o.name for o in registry.offers if o.plugin is plugin)}
            for plugin in registry.plugins
        ]
    for plugin in registry.plugins:
        if plugin.error:
            reporter.warn(f"the plugin {plugin.name} is broken: {plugin.error}")
    return [_entry(offer, registry) for offer in registry.offers if f"{offer.kind}s" == what]


def _entry(offer: Offer, registry: Registry) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "name": offer.name,
        "plugin": offer.plugin.name,
        "summary": "",
        "error": None,
    }
    try:
        cls = registry.load(offer.kind, offer.name)
    except InputError as error:
        return entry | {"error": str(error)}
    if offer.kind in ("algorithm", "refinement"):
        entry["tasks"] = list(supported_tasks(cls))
    return entry | {"summary": (cls.__doc__ or "").strip().partition("\n")[0]}


def _sweeps(store: Store) -> list[dict[str, Any]]:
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
