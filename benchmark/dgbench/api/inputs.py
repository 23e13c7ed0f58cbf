"""Preparing a network's inputs: fitted scaling, and reading new files for an exported model."""

import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dgbench import names
from dgbench.api.images import Images
from dgbench.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

#: Turns a batch of inputs into what the network receives, which may have another shape.
Preprocessing: TypeAlias = Callable[["Tensor"], "Tensor"]
Inputs: TypeAlias = NDArray[Any] | Images

MAX_ARRAY_BYTES = 64 * 10**9
_VALUES_AT_ONCE = 2**17


@dataclass(frozen=True)
class Scaling:
    """(x − offset) / scale, and 0 where x is missing. A model can be exported with it."""

    offset: "Tensor"
    scale: "Tensor"

    def __call__(self, x: "Tensor") -> "Tensor":
        return ((x - self.offset.to(x.device)) / self.scale.to(x.device)).nan_to_num(0.0)

    @classmethod
    def standardizing(cls, x: "Tensor") -> Self:
        """Fits a scaling to mean 0 and variance 1 for each feature or channel (the second axis).

        A feature that is constant in `x` always becomes 0, because the network was never trained on
        any other value of it.
        """
        axes = [0, *range(2, x.ndim)]
        pieces = x.split(max(1, _VALUES_AT_ONCE // x[0].numel()))

        def total(of: Callable[["Tensor"], "Tensor"]) -> "Tensor":
            sums = [of(piece.cpu().double()).nansum(axes, keepdim=True) for piece in pieces]
            return sum(sums[1:], sums[0])

        count = total(lambda piece: piece.isfinite().double()).clamp(min=1)
        mean = total(lambda piece: piece) / count
        spread = (total(lambda piece: (piece - mean).square()) / count).sqrt()
        spread = spread.where(spread > 1e-10 * mean.abs(), float("inf"))
        return cls(mean.float().to(x.device), spread.float().to(x.device))

    def to_json(self) -> dict[str, Any]:
        """The offset and scale as lists. JSON has no infinity, so an infinite scale becomes 0."""
        scale = self.scale.nan_to_num(posinf=0.0)
        return {"offset": self.offset.tolist(), "scale": scale.tolist()}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        import torch

        offset, scale = torch.tensor(saved["offset"]), torch.tensor(saved["scale"])
        return cls(offset, scale.where(scale != 0, float("inf")))


@dataclass(frozen=True)
class NewInputs:
    """Unlabelled examples for an exported model."""

    x: Inputs
    #: Columns that say which example is which, to print beside the predictions.
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    warnings: Sequence[str] = ()


def read_arrays(path: Path, wanted: Sequence[str], optional: Sequence[str] = ()) -> dict[str, Any]:
    """Reads arrays from an .npz file by name, ignoring case. An .npy file has one array, x."""
    if not path.is_file():
        raise InputError(f"{path}: {names.missing_file(path, 'file', '*.np[yz]')}")
    with _explaining_errors(path):
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return _chosen({"x": loaded}, wanted, optional)
        with loaded:
            if (size := sum(each.file_size for each in loaded.zip.filelist)) > MAX_ARRAY_BYTES:
                raise InputError(f"it holds {size:,} bytes, and the limit is {MAX_ARRAY_BYTES:,}")
            return _chosen(loaded, wanted, optional)


def _chosen(
    arrays: Mapping[str, Any], wanted: Sequence[str], optional: Sequence[str]
) -> dict[str, Any]:
    keys = {name: names.find(name, arrays) for name in (*wanted, *optional)}
    if lacking := [name for name in wanted if not keys[name]]:
        raise InputError(f"it has no array called {lacking[0]}, but {names.listing(arrays)}")
    return {name: np.asarray(arrays[key]) for name, key in keys.items() if key}


@contextmanager
def _explaining_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (ValueError, EOFError, OSError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        if "Object arrays" in str(error):
            raise InputError(
                f"{path} holds pickled objects, which could run code and are never loaded. Save "
                "numbers as numbers, and text with `.astype(str)`"
            ) from error
        cause = "pickles are never loaded" if "pickle" in str(error) else error
        raise InputError(f"{path} cannot be read as a NumPy .npz file ({cause})") from error
