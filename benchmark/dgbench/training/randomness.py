"""The global random generators of Python, NumPy and torch, which any algorithm may use."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

CPU = torch.device("cpu")
#: Devices with no generator besides the CPU's. The conformance checks run on "meta".
_PLAIN = ("cpu", "meta")


def seed_all(seed: int, device: torch.device) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device.type not in _PLAIN:
        getattr(torch, device.type).manual_seed(seed)


def get_state(device: torch.device) -> dict[str, Any]:
    state = {
        "python": random.getstate(),
        "numpy": np.random.get_state(),
        "cpu": torch.get_rng_state(),
    }
    if device.type not in _PLAIN:
        state[device.type] = getattr(torch, device.type).get_rng_state()
    return state


def is_still(state: dict[str, Any], device: torch.device) -> bool:
    """Whether nothing has been drawn since `get_state` gave this."""
    now = get_state(device)
    return (
        now["python"] == state["python"]
        and all(map(np.array_equal, now["numpy"], state["numpy"]))
        and all(now[name].equal(state[name]) for name in {"cpu", device.type})
    )


def set_state(state: dict[str, Any], device: torch.device) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["cpu"])
    if device.type != "cpu" and device.type in state:  # absent if the run began on another device
        getattr(torch, device.type).set_rng_state(state[device.type])


@contextmanager
def isolated(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seeds the generators for the block, and restores their state when it ends."""
    before = get_state(device)
    seed_all(seed, device)
    try:
        yield
    finally:
        set_state(before, device)
