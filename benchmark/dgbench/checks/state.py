"""Detects changes in an algorithm's state."""

import hashlib
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from dgbench.training.state import state_graph

_TABLES = ("_modules", "_parameters", "_buffers")


def fingerprints(algorithm: nn.Module) -> dict[str, object]:
    """A fingerprint of each value reachable from the algorithm, keyed by a path like `self.x`."""
    package, seen = state_graph.package_of(algorithm), set[int]()
    found: dict[str, object] = {}
    pending: list[tuple[str, Any]] = [("self", algorithm)]
    for path, value in pending:
        kind = state_graph.kind_of(type(value), package)
        if kind == "plain":
            found[path] = repr(value)
        elif id(value) not in seen:
            seen.add(id(value))
            found[path] = _content(value, kind)
            pending += _children(path, value, kind)
    return found


def differences(first: dict[str, object], second: dict[str, object]) -> list[str]:
    return [path for path in first | second if first.get(path) != second.get(path)]


def _children(path: str, value: Any, kind: state_graph.Kind) -> list[tuple[str, Any]]:
    match kind:
        case "object":
            attributes = dict(vars(value))
            for table in _TABLES if isinstance(value, nn.Module) else ():
                attributes |= attributes.pop(table).items()
            return [(f"{path}.{name}", child) for name, child in attributes.items()]
        case "dict":
            keys = [repr(k) if isinstance(k, str) else str(i) for i, k in enumerate(value)]
            return [(f"{path}[{k}]", child) for k, child in zip(keys, value.values(), strict=True)]
        case "list" | "tuple":
            return [(f"{path}[{position}]", child) for position, child in enumerate(value)]
    return []


def _content(value: Any, kind: state_graph.Kind) -> object:
    match kind:
        case "tensor" if not is_lazy(value):
            flat = value.detach().to_dense().flatten().contiguous()
            return hashlib.sha256(flat.view(torch.uint8).numpy().data).digest()
        case "array":
            return value.tobytes()
        case "generator":
            return state_graph.signature(state_graph.generator_state(value))
        case "set":
            return frozenset(value)
        case "foreign":
            return state_graph.signature(value)
    return kind
