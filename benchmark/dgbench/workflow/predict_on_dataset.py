"""Predicting for a registered dataset, where `predict` is given its name in place of a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from dgbench import names
from dgbench.errors import InputError
from dgbench.export.model import Model
from dgbench.export.on_dataset import DatasetPart, predict_dataset, refuse_kind_of_file
from dgbench.progress import Reporter
from dgbench.registry import Registry
from dgbench.store import Store
from dgbench.workflow.data import DatasetRequest, find_dataset


@dataclass(frozen=True)
class NamedDataset:
    name: str
    store: Store
    data_dir: str | None = None
    #: A sweep whose dataset this is, with that sweep's options.
    sweep: str | None = None
    domains: Sequence[str] = ()
    trial: int | None = None

    def or_file(self) -> "NamedDataset | Path":
        """A file of the same name wins, unless something was asked that only a dataset has."""
        is_narrowed = self.sweep or self.domains or self.trial is not None
        return Path(self.name) if Path(self.name).exists() and not is_narrowed else self


def predict_named(
    model: Model,
    source: NamedDataset,
    overrides: Sequence[str],
    plugins: Sequence[Path],
    reporter: Reporter,
) -> pd.DataFrame:
    """Also tells each domain's accuracy, or its rmse."""
    request = DatasetRequest(source.name, overrides, plugins, source.data_dir, source.sweep)
    if not source.sweep:
        _require_registered(source.name, Registry(plugins))
    found = find_dataset(request, source.store, reporter)
    part = DatasetPart(*found, source.domains, source.trial)
    frame = predict_dataset(model, part, source.data_dir, reporter.warn)
    if model.task == "regression":
        squares = (frame["prediction"] - frame["label"]) ** 2
        for domain, own in squares.groupby(frame["domain"], sort=False):
            size = names.count(len(own), "example")
            reporter.tell(f"{domain}: rmse {own.mean(skipna=False) ** 0.5:.4g} on {size}")
        return frame
    scored = frame[frame["label"].isin(model.classes).groupby(frame["domain"]).transform("any")]
    is_right = scored["label"] == scored["prediction"]
    for domain, own in is_right.groupby(scored["domain"], sort=False):
        reporter.tell(f"{domain}: {own.mean():.1%} of {names.count(len(own), 'example')} right")
    return frame


def _require_registered(typed: str, registry: Registry) -> None:
    registry.require_files()
    if registry.has("dataset", typed):
        refuse_kind_of_file(typed, registry.load("dataset", typed))
    elif Path(typed).exists():
        raise InputError(f"{typed} is not a registered dataset, so it has no domains or trials")
    else:
        unknown = names.unknown(typed, registry.names("dataset"), "dataset")
        is_path = Path(typed).suffix or Path(typed).name != typed
        raise InputError(f"{typed} does not exist" + ("" if is_path else f"; {unknown}"))
