"""Everything in an algorithm that training changes, so that no algorithm writes resume code."""

import copy
import io
from collections.abc import Callable
from typing import IO, Any

import numpy as np
import torch
from torch import nn

from dgbench.api.algorithm import Algorithm

_NUMPY_TAG = "__numpy__"
_PLAIN = (bool, int, float, str, type(None))
# `training` is kept: an algorithm may put part of itself in evaluation mode as it goes.
_MODULE_INTERNALS = frozenset(vars(nn.Module())) - {"training"}


def snapshot(algorithm: Algorithm) -> dict[str, Any]:
    """Shares tensors with the algorithm, so save it before the next step."""
    return {
        "state_dict": algorithm.state_dict(),
        "optimizers": {name: each.state_dict() for name, each in algorithm.optimizers.items()},
        "trainable": {name: p.requires_grad for name, p in algorithm.named_parameters()},
        "modules": {name: _own_state(module) for name, module in algorithm.named_modules()},
        "logged": vars(algorithm.logged),
    }


def restore(algorithm: Algorithm, saved: dict[str, Any], device: torch.device) -> None:
    def moved(value: Any) -> Any:
        return _map(value, lambda leaf: leaf.to(device) if torch.is_tensor(leaf) else leaf)

    for name, module in algorithm.named_modules():
        own = saved["modules"][name]
        for key, buffer in own["buffers"].items():
            current = module._buffers.get(key)
            if current is not None and buffer is not None and current.shape == buffer.shape:
                current.data.copy_(buffer)
            else:  # it began empty and has grown
                module._buffers[key] = moved(buffer)
        for key, value in own["attributes"].items():
            vars(module)[key] = _refill(vars(module).get(key), moved(value))
        for key, state in own["stateful"].items():
            getattr(module, key).load_state_dict(state)
    algorithm.load_state_dict(saved["state_dict"])
    for name, parameter in algorithm.named_parameters():
        parameter.requires_grad_(saved["trainable"][name])
    for name, state in saved["optimizers"].items():
        algorithm.optimizers[name].load_state_dict(state)
    vars(algorithm.logged).update(moved(saved["logged"]))


def save(state: dict[str, Any], file: IO[bytes]) -> None:
    # Through memory, because torch reports a full disk as a RuntimeError about file positions.
    buffer = io.BytesIO()
    torch.save(_map(state, _encode), buffer)
    file.write(buffer.getbuffer())


def load(file: IO[bytes]) -> dict[str, Any]:
    """Builds tensors and plain values only: a checkpoint from a copied store cannot run code."""
    state: dict[str, Any] = _map(torch.load(file, "cpu", weights_only=True), _decode)
    return state


def _own_state(module: nn.Module) -> dict[str, Any]:
    attributes = {k: v for k, v in vars(module).items() if k not in _MODULE_INTERNALS}
    if isinstance(module, Algorithm):
        del attributes["optimizers"]
    return {
        # Also in the state dict, but not those that are marked as not persistent.
        "buffers": dict(module._buffers),
        "attributes": {key: value for key, value in attributes.items() if _is_plain(value)},
        # Optimizers and schedulers that are kept as attributes.
        "stateful": {
            key: value.state_dict()
            for key, value in attributes.items()
            if hasattr(value, "load_state_dict") and not isinstance(value, nn.Module | type)
        },
    }


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    if type(value) is dict:
        return all(map(_is_plain, value.items()))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return type(value) in (*_PLAIN, torch.Tensor)


def _refill(current: Any, saved: Any) -> Any:
    """Keeps the objects that something else may hold: a hook's list, an optimizer's tensor."""
    if type(current) is type(saved) and type(saved) in (list, dict):
        current.clear()
        (current.extend if type(saved) is list else current.update)(saved)
        return current
    if torch.is_tensor(current) and current.requires_grad and current.is_leaf:
        current.data.copy_(saved)
        return current
    return saved


def _map(value: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict) and _NUMPY_TAG not in value:
        mapped = copy.copy(value)  # keeps a state dict's record of its modules' versions
        for key, item in value.items():
            mapped[key] = _map(item, convert)
        return mapped
    if type(value) in (list, tuple):
        return type(value)(_map(item, convert) for item in value)
    return convert(value)


def _encode(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray | np.generic):
        raw = torch.from_numpy(np.frombuffer(leaf.tobytes(), np.uint8).copy())
        return {_NUMPY_TAG: (raw, leaf.dtype.str, leaf.shape, isinstance(leaf, np.generic))}
    return leaf.detach() if torch.is_tensor(leaf) else leaf


def _decode(leaf: Any) -> Any:
    if not isinstance(leaf, dict):
        return leaf
    raw, dtype, shape, is_scalar = leaf[_NUMPY_TAG]
    array = np.frombuffer(raw.numpy().tobytes(), dtype).reshape(shape).copy()
    return array[()] if is_scalar else array
