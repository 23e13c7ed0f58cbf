"""Saving a scikit-learn model as plain arrays, and checking such arrays when they are read."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import dgbench as dg
from dgbench_plugins.toolkit.scikit import SklearnEstimator

Arrays: TypeAlias = Mapping[str, NDArray[Any]]


class SavedAsArrays(SklearnEstimator):
    """A loaded model predicts with NumPy alone, so it outlives scikit-learn's versions."""

    @classmethod
    def can_be_saved(cls) -> bool:
        """Not if a subclass fits another model, which the inherited arrays may not describe."""
        ways = {"fit", "fit_model", "model_arrays", "to_arrays"}
        nearest = next(vars(base) for base in cls.__mro__ if ways & vars(base).keys())
        return "model_arrays" in nearest or "to_arrays" in nearest

    def model_arrays(self) -> Arrays:
        """The arrays of what `fit_model` returned."""
        raise NotImplementedError

    def model_from(self, arrays: Arrays) -> Any:
        """A model with `predict` and `decision_function` or `predict_proba`, and `arrays`."""
        raise NotImplementedError

    @property
    def n_inputs(self) -> int:
        return math.prod(self.task.input_shape)

    @property
    def n_scores(self) -> int:
        """Two classes need only one."""
        return len(self.present) if len(self.present) > 2 else 1

    def to_arrays(self) -> Arrays:
        if self.has_one_answer:
            return {"classes": self.present}
        loaded = getattr(self.model, "arrays", None)
        return {"classes": self.present, **(loaded or self.model_arrays())}

    def from_arrays(self, arrays: Arrays) -> None:
        self.present = indices(arrays, "classes", (None,), 0, self.task.n_classes).astype(np.int64)
        require(len(self.present) and (np.diff(self.present) > 0).all(), "classes", "should ascend")
        self.model = None if self.has_one_answer else self.model_from(arrays)


def require(condition: object, name: str, problem: str) -> None:
    if not condition:
        raise dg.InputError(f"its array {name!r} {problem}; export the model again")


def numbers(arrays: Arrays, name: str, shape: tuple[int | None, ...]) -> NDArray[Any]:
    """A size of None may be anything."""
    array = _shaped(arrays, name, shape)
    require(array.dtype.kind == "f" and np.isfinite(array).all(), name, "should be finite numbers")
    return array


def indices(
    arrays: Arrays, name: str, shape: tuple[int | None, ...], start: int, stop: int
) -> NDArray[Any]:
    array = _shaped(arrays, name, shape)
    require(array.dtype in (np.int32, np.int64), name, "should be whole numbers of 32 or 64 bits")
    require(((start <= array) & (array < stop)).all(), name, f"is not within {start} to {stop - 1}")
    return array


def _shaped(arrays: Arrays, name: str, shape: tuple[int | None, ...]) -> NDArray[Any]:
    array = arrays[name]
    sizes = zip(shape, array.shape, strict=False)
    fits = array.ndim == len(shape) and all(wanted in (None, size) for wanted, size in sizes)
    expected = ", ".join("any" if size is None else str(size) for size in shape)
    require(fits, name, f"has the shape {list(array.shape)}, and not [{expected}]")
    return array
