"""The kind `arrays`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

import dgbench as dg
from dgbench_plugins.datasets.own.base import OwnData, OwnOptions, TaskOptions
from dgbench_plugins.datasets.own.labels import TO_REGRESS
from dgbench_plugins.datasets.own.lacking_columns import domains_without, lacking_columns
from dgbench_plugins.datasets.own.ranges import far_features
from dgbench_plugins.datasets.own.words import Words

Channels: TypeAlias = Literal["first", "last", "none"]

_MOST_OBVIOUS_CHANNELS = 16


class ArraysOptions(OwnOptions, TaskOptions):
    in_run_ids = ("scale",)

    #: Where each example's channels are. The default is the end that is plainly short.
    channels: Channels | None = None
    scale: bool = True


class Arrays(OwnData):
    """Your own .npz file, with the arrays x, y and domain, and perhaps group and subgroup.

    An example is a vector, a signal or an image. Unless `scale` is false, each run standardises
    every feature or channel by its own training examples, and a NaN becomes their mean.
    """

    Options = ArraysOptions
    options: ArraysOptions

    @classmethod
    def save_data(cls, data: Any, options: Mapping[str, Any], folder: Path) -> Path:
        if not isinstance(data, Mapping):
            raise dg.InputError("give a dict with the arrays x, y and domain")
        given = {str(name): values for name, values in data.items() if values is not None}
        arrays: dict[str, Any] = {name: _savable(name, values) for name, values in given.items()}
        np.savez(folder / "data.npz", **arrays)
        return folder / "data.npz"

    def read(self) -> None:
        options = self.options
        arrays = dg.read_arrays(options.path, ["x", "y", "domain"], ["group", "subgroup"])
        x = arrays.pop("x")
        if x.dtype.kind not in "biuf" or x.ndim == 0:
            raise dg.InputError(f"x should hold numbers for each example, and not {x.dtype}")
        self._found += _unused_arrays(options.path, ["x", *arrays])
        label = self._label(_one_each("y", arrays.pop("y"), len(x)))
        named = {
            name: self._speller.tidied(_words(name, _one_each(name, values, len(x))), name, name)
            for name, values in arrays.items()
        }
        self._channels = options.channels or _obvious_channels(x.shape[1:])
        if not options.channels and x.ndim > 2:
            text = f"Of {x.shape[1:]}, the {self._channels} axis is taken for the `channels`."
            self._found.append(dg.Finding("channels", text, serious=x.ndim == 3))
        self.row_numbers = rows = self.arrange(label, **named)
        self.x = np.ascontiguousarray(_channels_first(x[rows], self._channels), np.float32)
        self.has_missing_values = options.scale
        self.backbone = {3: "cnn-1d", 4: "mnist-cnn"}.get(self.x.ndim, "mlp")
        if share := np.isnan(self.x).mean():
            text = f"Missing values: {100 * share:.3g}% of x."
            self._found.append(dg.Finding("missing-values", text))
            word = "feature" if self.x.ndim == 2 else "channel"
            columns = np.transpose(np.isnan(self.x).all(axis=tuple(range(2, self.x.ndim))))
            self._found += lacking_columns(
                {f"{word} {i}": domains_without(c, self._spans) for i, c in enumerate(columns)}
            )

    def _label(self, y: NDArray[Any]) -> Words | NDArray[np.float64]:
        if self.task == "regression":
            if y.dtype.kind not in "biuf":
                raise dg.InputError(f"for regression, y should hold numbers, and not {y.dtype}")
            for row in np.flatnonzero(~np.isfinite(y))[:1]:
                raise dg.InputError(f"y[{row}] is {y[row]}; leave such examples out")
            self.classes = ("y",)
            return y.astype(np.float64)
        self.label_type = {"b": bool, "i": int, "u": int, "f": float}.get(y.dtype.kind, str)
        label = self._speller.tidied(_words("y", y), "y", "label")
        if "nan" in label.levels:
            raise dg.InputError("some labels are 'nan'; leave those examples out")
        return label

    def fit_preprocessing(self, x: torch.Tensor) -> dg.Scaling | None:
        return dg.Scaling.standardizing(x) if self.options.scale else None

    def recipe(self, fitted: dg.Preprocessing | None) -> dict[str, Any]:
        return {**super().recipe(fitted), "channels": self._channels}

    @classmethod
    def read_inputs(
        cls, source: Any, recipe: Mapping[str, Any], settings: Mapping[str, Any]
    ) -> dg.NewInputs:
        x = np.asarray(super().read_inputs(source, recipe, settings).x)
        x, scaling = _channels_first(x, recipe["channels"]), recipe.get("scaling")
        return dg.NewInputs(x, warnings=far_features(x, scaling) if scaling else ())


def _unused_arrays(path: Path, used: Sequence[str]) -> Iterator[dg.Finding]:
    with np.load(path, allow_pickle=False) as file:
        others = list(file)
    for name in used:
        others.remove(name if name in others else next(n for n in others if n.casefold() == name))
    if others:
        # Such as x_test or groups, which were meant to be read.
        is_data = any(re.match(r"(?i)(x|y|(sub)?groups?)(?![a-z])", name) for name in others)
        text = (
            f"Arrays that are not read: {dg.listing(others, 8)}. Only x, y, domain, group and "
            "subgroup are."
        )
        yield dg.Finding("unused-arrays", text, serious=is_data)


def _savable(name: str, values: Any) -> NDArray[Any]:
    """An array that an .npz file holds without a pickle."""
    import pandas as pd  # slow to import, and workers do not need it

    if isinstance(values, torch.Tensor):
        values = (values.float() if values.dtype == torch.bfloat16 else values).detach().cpu()
    elif np.ma.is_masked(values):
        values = values.astype(float if values.dtype.kind in "biuf" else object).filled(np.nan)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise dg.InputError(f"the examples in {name} should all have one shape") from error
    if array.dtype != object:
        return array
    if name.casefold() == "x":
        return np.asarray(np.where(pd.isna(array), np.nan, array), np.float64)
    if pd.isna(array).any():
        raise dg.InputError(f"{name} has missing values; leave those examples out")
    return array.astype(str)


def _one_each(name: str, values: NDArray[Any], examples: int) -> NDArray[Any]:
    if values.shape not in ((examples,), (examples, 1)):
        advice = (
            " For one-hot labels, save their argmax." if name == "y" and values.ndim == 2 else ""
        )
        raise dg.InputError(
            f"{name} has shape {values.shape}, but x has {examples:,} examples that need one "
            f"each.{advice}"
        )
    return values.ravel()


def _words(name: str, values: NDArray[Any]) -> Words:
    if values.dtype.kind == "f" and not (np.isfinite(values) & (values == values.round())).all():
        advice = f". {TO_REGRESS}" * (name == "y" and bool(np.isfinite(values).all()))
        raise dg.InputError(f"{name} should hold whole numbers or text, and no NaN{advice}")
    values = np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values
    return Words.of(values.tolist())


def _obvious_channels(shape: tuple[int, ...]) -> Channels:
    if len(shape) <= 1:
        return "first" if shape else "none"
    short, long = sorted([shape[0], shape[-1]])
    if short > _MOST_OBVIOUS_CHANNELS or long < 2 * short:
        raise dg.InputError(
            f"each example has shape {shape}, so its channels could be anywhere. Set `channels` "
            'to "first", "last" or "none"'
        )
    return "first" if shape[0] == short else "last"


def _channels_first(x: NDArray[Any], channels: Channels) -> NDArray[Any]:
    if channels == "none":
        return x[:, None]
    return np.moveaxis(x, -1, 1) if channels == "last" else x
