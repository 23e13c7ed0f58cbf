"""Putting an algorithm back as it was, after it has seen evaluation data.

A model that updates itself as it predicts would otherwise carry the target into training, and
from there into the validation scores that choose a model.
"""

import copy
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch

from dgbench.api.estimator import Estimator
from dgbench.training.state import state_graph


class Undo:
    """Remembers everything that can be reached from an algorithm. Calling it restores that."""

    def __init__(self, algorithm: torch.nn.Module) -> None:
        self._steps: list[Callable[[], object]] = []
        self._storages: set[int] = set()
        package = state_graph.package_of(algorithm)
        seen: set[int] = set()
        # Each value has a flag: true if its owner saves it through get_extra_state.
        pending: list[tuple[Any, bool]] = [(algorithm, False)]
        pending += [(t, False) for t in state_graph.registered_tensors(algorithm).values()]
        # A TorchScript module's training mode, like its tensors, is not in `vars(module)`.
        last: list[Callable[[], object]] = [
            partial(setattr, module, "training", module.training)
            for module in algorithm.modules()
            if "training" not in vars(module)
        ]
        while pending:
            value, in_extra_state = pending.pop()
            kind = state_graph.kind_of(type(value), package)
            if kind == "plain" or id(value) in seen or (kind == "foreign" and in_extra_state):
                continue
            if isinstance(value, Estimator):  # it trains no further, and may be very large
                continue
            seen.add(id(value))
            if kind == "object" and (in_extra_state := state_graph.has_extra_state(value)):
                last.append(partial(_set_extra, value, copy.deepcopy(value.get_extra_state())))
            pending += [(child, in_extra_state) for child in self._remember(value, kind)]
        self._steps += last  # after the attributes that they may replace

    def __call__(self) -> None:
        for step in self._steps:
            step()

    def _remember(self, value: Any, kind: state_graph.Kind) -> Iterable[Any]:
        """Records how to restore the value, and returns the objects that it contains."""
        match kind:
            case "object":
                return [vars(value)]
            case "tuple":
                return list(value)
            case "dict":
                self._steps.append(partial(_refill, value, value.update, dict(value)))
                return list(value.values())
            case "list" | "set":
                add = value.extend if kind == "list" else value.update
                self._steps.append(partial(_refill, value, add, list(value)))
                return list(value)
            case "tensor":
                return self._remember_tensor(value)
            case "array" if value.flags.writeable and isinstance(value, np.ndarray):
                self._steps.append(partial(np.copyto, value, value.copy()))
            case "generator":
                state = state_graph.generator_state(value)
                self._steps.append(partial(state_graph.set_generator_state, value, state))
            case "foreign" if not hasattr(value, "__qualname__"):
                self._steps.append(partial(_require_unchanged, value, state_graph.signature(value)))
        return []

    def _remember_tensor(self, tensor: torch.Tensor) -> Iterable[Any]:
        if tensor.layout == torch.strided:
            # By storage, so that tensors which share memory are copied once and go on sharing it.
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in self._storages:
                self._storages.add(storage.data_ptr())
                self._steps.append(partial(storage.copy_, storage.clone()))
        if not tensor.is_leaf:
            return []
        self._steps.append(partial(_reset, tensor, tensor.data, tensor.grad, tensor.requires_grad))
        return [tensor.grad]


def _refill(container: Any, add: Callable[[Any], object], content: Any) -> None:
    if container or content:
        container.clear()
        add(content)


def _reset(tensor: torch.Tensor, data: torch.Tensor, grad: Any, requires_grad: bool) -> None:
    tensor.data, tensor.grad, tensor.requires_grad = data, grad, requires_grad


def _set_extra(module: torch.nn.Module, state: Any) -> None:
    module.set_extra_state(copy.deepcopy(state))


def _require_unchanged(value: Any, signature: str | None) -> None:
    if state_graph.signature(value) != signature:
        raise RuntimeError(
            f"predicting changed an object of type {type(value).__name__}, which could carry the "
            "target into training; save it with get_extra_state and set_extra_state"
        )
