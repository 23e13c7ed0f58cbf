"""A run's logits for every example that it evaluated, and how they are encoded: as safetensors."""

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pydantic
import safetensors.numpy
from numpy.typing import NDArray

from dgbench.api.selection import Split

#: The names are compressed, so a file's size does not bound them.
MAX_NAME_BYTES = 200 * 10**6
_NAMES = pydantic.TypeAdapter(dict[str, list[int] | list[str]])


@dataclass(frozen=True)
class SplitPredictions:
    #: float32, [steps, examples, classes]. A regression has one, its prediction of the label.
    logits: NDArray[np.float32]
    #: Where each example stands among its domain's `Examples`.
    positions: NDArray[np.int64]
    #: Classes or, in a domain that is coarse for the run, groups. A regression's are float64.
    labels: NDArray[Any]
    subgroups: NDArray[np.int64] | None = None


@dataclass(frozen=True)
class Predictions:
    steps: Sequence[int]
    #: In the order of the result's splits. Examples are in the order in which they were evaluated.
    splits: Mapping[Split, SplitPredictions]
    #: From `pack_names`. Empty if examples have no other names than their positions.
    packed_names: bytes = b""
    #: In regression: the mean and the standard deviation of the labels that the run trained on.
    label_scale: tuple[float, float] | None = None

    def logits_at(self, step: int) -> dict[Split, NDArray[np.float32]]:
        index = list(self.steps).index(step)
        return {split: each.logits[index] for split, each in self.splits.items()}

    def names(self) -> dict[Split, list[Any]]:
        """Each example's file or row, or else its position. Raises ValueError if it is damaged."""
        try:
            text = zlib.decompressobj().decompress(self.packed_names, MAX_NAME_BYTES)
            by_domain = _NAMES.validate_json(text or "{}", strict=True)
            return {
                split: [by_domain[split[0]][i] for i in each.positions.tolist()]
                if split[0] in by_domain
                else each.positions.tolist()
                for split, each in self.splits.items()
            }
        except (zlib.error, IndexError, pydantic.ValidationError) as error:
            raise ValueError("its examples' names cannot be read") from error

    def encode(self) -> bytes:
        arrays: dict[str, NDArray[Any]] = {
            f"{number}.{name}": np.ascontiguousarray(values, _dtype_of(name, self.label_scale))
            for number, each in enumerate(self.splits.values())
            for name, values in vars(each).items()
            if values is not None
        }
        if self.packed_names:
            arrays["names"] = np.frombuffer(self.packed_names, np.uint8)
        if self.label_scale:
            arrays["label_scale"] = np.array(self.label_scale, np.float64)
        # For readers without dgbench. With a second key, the header's order would be random.
        about = json.dumps({"steps": list(self.steps), "splits": list(self.splits)})
        return safetensors.numpy.save(arrays, {"dgbench": about})

    @classmethod
    def decode(cls, content: bytes, steps: Sequence[int], splits: Sequence[Split]) -> Self:
        """Takes its result's steps and splits. Raises ValueError unless it fits them."""
        try:
            arrays = safetensors.numpy.load(content)
            packed_names = arrays.pop("names", np.empty(0)).tobytes()
            scale = None
            if "label_scale" in arrays:
                mean, spread = map(float, arrays.pop("label_scale"))
                scale = mean, spread
            by_split: list[dict[str, Any]] = [{} for _ in splits]
            for key, values in arrays.items():
                number, _, name = key.partition(".")
                by_split[int(number)][name] = values
            found = [SplitPredictions(**each) for each in by_split]
        except (safetensors.SafetensorError, LookupError, TypeError, ValueError) as error:
            raise ValueError("it is not laid out as predictions") from error
        if not all(_is_sound(each, len(steps), scale) for each in found):
            raise ValueError("its arrays do not fit its result")
        return cls(steps, dict(zip(splits, found, strict=True)), packed_names, scale)


def pack_names(by_domain: Mapping[str, Sequence[int] | Sequence[str]]) -> bytes:
    """Takes the names of all examples in each domain that has names."""
    return zlib.compress(json.dumps(by_domain).encode(), 1) if by_domain else b""


def _dtype_of(name: str, label_scale: object) -> type:
    if name == "labels" and label_scale:
        return np.float64
    return np.float32 if name == "logits" else np.int64


def _is_sound(split: SplitPredictions, n_steps: int, label_scale: object) -> bool:
    arrays = {name: values for name, values in vars(split).items() if values is not None}
    if any(values.dtype != _dtype_of(name, label_scale) for name, values in arrays.items()):
        return False
    shape = arrays.pop("logits").shape
    indices = [each for each in arrays.values() if each.dtype == np.int64]
    return (
        len(shape) == 3
        and shape[0] == n_steps
        and all(each.shape == shape[1:2] for each in arrays.values())
        and all(each.min(initial=0) >= 0 for each in indices)
        and (shape[2] == 1 if label_scale else split.labels.max(initial=0) < shape[2])
    )
