"""Whether a replay has left a run as an eager step would have."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch

from dgbench import names
from dgbench.api.algorithm import Algorithm
from dgbench.training import randomness
from dgbench.training.replay.record import NotReplayableError, Record
from dgbench.training.state import state_graph

_Key = TypeVar("_Key")
_LOGGED = "the logged "
_ADVICE = "what varies belongs in `per_step` or `step_phase`"
#: Where kernels add in no fixed order, a tensor may be off by the sum of these three: a share of
#: its change in the step, a share of its size, and a multiple of the gap between two eager steps.
_OF_CHANGE, _OF_SIZE, _OF_NOISE, _MORE_EAGER_STEPS = 1e-3, 2e-7, 10, 3


class HostState:
    """All that a replay cannot change: Python's values, and where each tensor's memory is."""

    def __init__(self, algorithm: Algorithm, device: torch.device) -> None:
        self._values: dict[str, object] = {}
        for path, value, kind in state_graph.reachable(algorithm):
            if path.startswith("self.logged."):
                continue
            if kind == "tensor":
                self._values[path] = value.data_ptr(), value.requires_grad
            else:
                self._values[path] = state_graph.content(value, kind)
        generators = randomness.get_state(device)
        self._generators = {
            "Python": generators["python"],
            "NumPy": (generators["numpy"][1].tobytes(), *generators["numpy"][2:]),
            "torch on the CPU": device.type != "cpu" and generators["cpu"].numpy().tobytes(),
        }

    def require_same(self, other: "HostState") -> None:
        for name, state in self._generators.items():
            if state != other._generators[name]:
                raise NotReplayableError(f"its step draws from {name} outside `per_step`")
        ours, theirs = self._values, other._values
        if changed := [path for path in ours | theirs if ours.get(path) != theirs.get(path)]:
            raise NotReplayableError(
                f"its step assigns to {names.listing(changed, 3)}; keep state in tensors, and "
                "change them in place"
            )


def require_same_operations(first: Sequence[Any], second: Sequence[Any]) -> None:
    if first != second:
        pairs = zip([*first, ("its end",)], [*second, ("its end",)], strict=False)
        where = next(b[0] for a, b in pairs if a != b).strip("'\"")
        raise NotReplayableError(f"its step changes within a phase, first at {where}; {_ADVICE}")


def require_same_inputs(traced: Record, filled: Record) -> None:
    inputs = zip(traced.inputs, filled.inputs, strict=True)
    pairs = (pair for a, b in inputs for pair in zip(a.as_made, b.tensors, strict=True))
    if _unequal(dict(enumerate(pairs))):
        raise NotReplayableError(
            "a function that it gives to `per_step` holds a value of an earlier step"
        )


def values_of(algorithm: Algorithm, device: torch.device) -> dict[str, torch.Tensor]:
    """A copy of each tensor of its state, its logged sums and its device's generator."""
    values = {
        path: value.detach().clone()
        for path, value, kind in state_graph.reachable(algorithm)
        if kind == "tensor" and not path.startswith("self.logged.")
    }
    for name, total in algorithm.logged.sums.items():
        values[_LOGGED + name] = torch.tensor(float(total), dtype=torch.float64)
    return values | {"the random generator": randomness.get_state(device)[device.type]}


def require_same_values(
    before: dict[str, torch.Tensor],
    eager: dict[str, torch.Tensor],
    replayed: dict[str, torch.Tensor],
    eager_again: Callable[[], dict[str, torch.Tensor]] | None,
) -> None:
    """Without `eager_again`, all but the logged sums must be equal bit for bit.

    No constant hides in the tolerance, since operations and inputs are compared exactly.
    """
    differing = sorted(eager.keys() ^ replayed.keys())
    if not differing:
        differing = _unequal({name: (eager[name], replayed[name]) for name in eager})
        for turn in range(1 + _MORE_EAGER_STEPS):
            other = eager_again() if turn and differing and eager_again else eager
            differing = [
                name
                for name in differing
                if not (eager_again or name.startswith(_LOGGED))
                or not _is_close(before.get(name), eager[name], replayed[name], other[name])
            ]
    if differing:
        raise NotReplayableError(
            f"a replay differs from an eager step in {names.listing(differing, 3)}"
        )


def _unequal(pairs: Mapping[_Key, tuple[torch.Tensor, torch.Tensor]]) -> list[_Key]:
    """It waits for a GPU once, since each wait holds up the other runs. NaN equals NaN."""
    flags = {
        key: ((a == b) | (a.isnan() & b.isnan())).all()
        if a.shape == b.shape
        else torch.tensor(False)
        for key, (a, b) in pairs.items()
    }
    is_equal: dict[_Key, bool] = {}
    for device in {flag.device for flag in flags.values()}:
        there = {key: flag for key, flag in flags.items() if flag.device == device}
        is_equal.update(zip(there, torch.stack(list(there.values())).tolist(), strict=True))
    return [key for key in pairs if not is_equal[key]]


def _is_close(
    before: torch.Tensor | None, eager: torch.Tensor, replayed: torch.Tensor, other: torch.Tensor
) -> bool:
    if not eager.is_floating_point():
        return False
    if not eager.isfinite().equal(replayed.isfinite()):
        return False
    gaps = [replayed - eager, eager if before is None else eager - before, eager, other - eager]
    error, change, size, noise = (each.double().nan_to_num(0, 0, 0).norm() for each in gaps)
    return bool(error <= _OF_CHANGE * change + _OF_SIZE * size + _OF_NOISE * noise)
