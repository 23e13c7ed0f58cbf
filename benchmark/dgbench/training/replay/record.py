"""A recorded step: its inputs, its work on the device, and the values that it logs."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, NoReturn, TypeAlias

import torch

from dgbench.api.curves import RunningMeans

Part: TypeAlias = Callable[[], object]


class NotReplayableError(Exception):
    """Its text says why, as in "its step reads a value from the device"."""


class UnsuitedError(NotReplayableError):
    """The cause is the run's settings, and not a fault that the user should hear of."""


class Recorder(ABC):
    """A back end, which records one step. It may or may not carry the step out as it does so."""

    #: Whether a replay has to equal an eager step bit for bit.
    is_exact = True

    def __init__(self, device: torch.device) -> None:
        self.device = device

    @abstractmethod
    def recording(self) -> AbstractContextManager[None]:
        """The block runs the step, as one or more parts between `start` and `stop`."""

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> Part:
        """Returns a function that does again, in the same memory, what was done since `start`."""


@dataclass
class Input:
    """A batch, or a value of `per_step`."""

    #: Runs on the host, before each replay.
    make: Callable[[], Any]
    #: What the recorded step reads. Each new value is copied into it.
    static: Any
    tensors: list[torch.Tensor] = field(init=False)
    #: Their first values, which the step may go on to edit.
    as_made: list[torch.Tensor] = field(init=False)

    def __post_init__(self) -> None:
        self.tensors = tensors_of(self.static)
        self.as_made = [tensor.clone() for tensor in self.tensors]


@dataclass
class Record:
    inputs: list[Input] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    #: For each logged value: its name, and a constant or its sum over the recent replays.
    logs: list[tuple[str, torch.Tensor | float]] = field(default_factory=list)
    _unlogged: int = 0

    def fill_inputs(self) -> None:
        # By type, since each type then takes one kernel.
        pairs: dict[torch.dtype, tuple[list[torch.Tensor], list[torch.Tensor]]]
        pairs = defaultdict(lambda: ([], []))
        for each in self.inputs:
            for static, new in zip(each.tensors, tensors_of(each.make()), strict=True):
                if new.shape != static.shape or new.dtype != static.dtype:
                    raise NotReplayableError("an input of its step changes its shape or type")
                pairs[static.dtype][0].append(static)
                pairs[static.dtype][1].append(new)
        with torch.no_grad():
            for statics, values in pairs.values():
                torch._foreach_copy_(statics, values)

    def replay(self) -> None:
        for part in self.parts:
            part()
        self._unlogged += 1

    def move_logs_to(self, logged: RunningMeans) -> None:
        count, self._unlogged = self._unlogged, 0
        for name, value in self.logs if count else ():
            if isinstance(value, torch.Tensor):
                logged.add_sum(name, value.item() if value.is_cpu else value.float(), count)
                value.zero_()
            else:
                logged.add_sum(name, value * count, count)

    def clear_logs(self) -> None:
        for _, value in self.logs:
            if isinstance(value, torch.Tensor):
                value.zero_()


def tensors_of(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    found = []
    for part in vars(value).values():
        if isinstance(part, torch.Tensor):
            found.append(part)
        elif is_dataclass(part):
            found += tensors_of(part)
    return [*found, *value.views]


def with_each_tensor(
    value: Any, change: Callable[[torch.Tensor], torch.Tensor], **more: Any
) -> Any:
    """Takes a batch or a tensor. `more` replaces fields of the batch, and of those inside it."""
    if isinstance(value, torch.Tensor):
        return change(value)
    parts = {each.name: getattr(value, each.name) for each in fields(value)}
    changed = {
        name: with_each_tensor(part, change, **more)
        for name, part in parts.items()
        if isinstance(part, torch.Tensor) or is_dataclass(part)
    }
    return replace(value, **changed, views=tuple(map(change, value.views)), **more)


def copy_of(value: Any, hides_sizes: bool = False) -> Any:
    """A batch or a tensor, in memory of its own."""
    more = {"sizes": _VaryingSizes()} if hides_sizes else {}
    return with_each_tensor(value, lambda tensor: tensor.detach().clone(), **more)


class _VaryingSizes(Sequence[int]):
    """Stands for the `sizes` of a pooled batch, which a record would freeze."""

    def __len__(self) -> NoReturn:
        raise UnsuitedError(
            "its step splits the batch by domain, and pooled batches differ in their domains' sizes"
        )

    def __getitem__(self, position: Any) -> Any:
        return self.__len__()


@contextmanager
def setting(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
