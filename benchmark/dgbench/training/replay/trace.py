"""Lists a step's operations and constants. On a CPU, replaying that list stands in for a graph."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from dgbench.training.replay.record import NotReplayableError, Part, Recorder

_INDEXING = ("aten::index", "aten::index_put", "aten::index_put_", "aten::_index_put_impl_")
#: On a GPU each waits for the host inside its kernel, where no trace sees that.
_WAITING = re.compile(
    r"aten\.(masked_fill_?\.Tensor|index_fill_?\.int_Tensor|normal\.(Tensor|float)_Tensor"
    r"|_linalg_(check_errors|eigh|svd)\.\w+)"
)
#: Their gradients look for zeros.
_PRODUCTS = ("aten::prod", "aten::cumprod")
_FROM_THE_HOST = (
    "its step makes a tensor of a list, an array or a number, or indexes with a list; use a "
    "buffer, `per_step` or `new_full`"
)
_PLAIN = (int, float, complex, str, type(None), torch.dtype, torch.device, torch.memory_format)


class Trace(Recorder):
    """Carries out a step, and raises NotReplayableError for what a CUDA graph cannot hold.

    Two steps with equal `operations` do the same to the same memory.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self.operations: list[tuple[Any, ...]] = []
        self.bytes_made = 0
        self._is_on = False
        #: By address: a number for each storage that is new in this step.
        self._numbers: dict[int, int] = {}
        #: Numbers that became tensors on the host.
        self._constants: list[torch.Tensor] = []
        self._counter = itertools.count()

    @contextmanager
    def recording(self) -> Iterator[None]:
        with _Functions(self), _Operations(self):
            yield

    def start(self) -> None:
        self._is_on = True

    def stop(self) -> Part:
        self._is_on = False
        return lambda: None

    def note(self, *what: Any) -> None:
        self.operations.append(self._described(what))

    def add_new(self, tensors: Iterable[torch.Tensor]) -> None:
        for tensor in tensors:
            self._numbers[_address(tensor)] = next(self._counter)
            self.bytes_made += tensor.untyped_storage().nbytes()

    def run(self, operation: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        if not self._is_on or operation.namespace == "profiler":
            return operation(*args, **kwargs)
        given = _tensors_in([args, list(kwargs.values())])
        self._check(operation, args, given)
        if operation is torch.ops.aten.lift_fresh.default:  # a number that became a tensor
            self.add_new(given)
            self._constants.append(args[0])
            self.note("constant", given[0].item())
            return args[0]
        before, described = set(map(_address, given)), self._described((args, *kwargs.items()))
        result = operation(*args, **kwargs)
        outputs = _tensors_in(result)
        if len({each.device.type for each in (*given, *outputs) if each.ndim}) > 1 or (
            outputs and outputs[0].is_cpu and not all(each.is_cpu for each in given)
        ):
            raise NotReplayableError(f"its step copies between host and device, in {operation}")
        new = [i for i, each in enumerate(outputs) if _address(each) not in before]
        self.add_new(outputs[i] for i in new)
        if (new or operation._schema.is_mutable) and torch.Tag.inplace_view not in operation.tags:
            self.operations.append((str(operation), *described))
            self._keep(operation, args, kwargs, {i: outputs[i] for i in new})
        return result

    def refuse_reading(self, how: str) -> None:
        if self._is_on:
            raise NotReplayableError(f"its step reads a tensor's value on the host, by {how}")

    def refuse_copying(self) -> None:
        if self._is_on:
            raise NotReplayableError(_FROM_THE_HOST)

    def _keep(
        self, operation: Any, args: Any, kwargs: Mapping[str, Any], new: dict[int, torch.Tensor]
    ) -> None:
        """Called for each operation that writes to memory."""

    def _check(self, operation: Any, args: Any, given: list[torch.Tensor]) -> None:
        if any(each.layout != torch.strided for each in given):
            raise NotReplayableError("its step uses a sparse tensor")
        if operation is torch.ops.aten._local_scalar_dense.default:
            self.refuse_reading("`.item()`, `float` or a condition")
        if (name := operation._schema.name) in _INDEXING:
            if any(each.dtype == torch.bool for each in _tensors_in(args[1])):
                self.refuse_reading("indexing with a mask")
            if "put" in name and any(args[2] is each for each in self._constants):
                raise NotReplayableError("its step assigns a number through a tensor of indices")
        elif {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operation.tags}:
            self.refuse_reading(str(operation))
        if _WAITING.fullmatch(str(operation)) or (name in _PRODUCTS and args[0].requires_grad):
            self.refuse_reading(str(operation))
        if operation is torch.ops.aten.lift_fresh.default and (args[0].ndim or not args[0].is_cpu):
            raise NotReplayableError(_FROM_THE_HOST)

    def _described(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(self._described, value))
        if not isinstance(value, torch.Tensor):
            return repr(value) if isinstance(value, _PLAIN) else type(value).__name__
        if value.is_cpu and not value.ndim and self.device.type != "cpu":
            return repr(value.item())  # a graph holds it as a constant
        address = _address(value)
        memory = ("new", self._numbers[address]) if address in self._numbers else address
        return memory, value.storage_offset(), tuple(value.shape), value.stride(), value.dtype


class StandIn(Trace):
    """The back end for a CPU. As in a CUDA graph, each operation keeps its memory and constants.

    It is slower than an eager step, and serves only checks and tests.
    """

    def start(self) -> None:
        super().start()
        self._calls: list[tuple[Callable[[], Any], dict[int, torch.Tensor]]] = []

    def stop(self) -> Part:
        super().stop()
        return partial(_call_each, self._calls)

    def _keep(
        self, operation: Any, args: Any, kwargs: Mapping[str, Any], new: dict[int, torch.Tensor]
    ) -> None:
        call = partial(operation, *_pinned(args), **{k: _pinned(v) for k, v in kwargs.items()})
        self._calls.append((call, {i: _pinned(each) for i, each in new.items()}))


@torch.no_grad()
def _call_each(calls: list[tuple[Callable[[], Any], dict[int, torch.Tensor]]]) -> None:
    for call, places in calls:
        outputs = _tensors_in(call())
        for i, place in places.items():
            place.copy_(outputs[i])


def _pinned(value: Any) -> Any:
    """Views of the same memory, which neither autograd nor a later `t_()` can change."""
    if isinstance(value, list | tuple):
        return list(map(_pinned, value))
    if not isinstance(value, torch.Tensor):
        return value
    memory, offset = value.untyped_storage(), value.storage_offset()
    return value.new_empty(0).set_(memory, offset, value.shape, value.stride())


class _Operations(TorchDispatchMode):
    def __init__(self, trace: Trace) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._trace = trace

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            return self._trace.run(func, args, kwargs or {})


class _Functions(TorchFunctionMode):
    """Sees the few calls whose operations differ between a CPU and a GPU."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__):
            self._trace.refuse_reading(f"`.{func.__name__}()`")
        is_placed = func is torch.tensor and (kwargs or {}).get("device") is not None
        if (is_placed or func is torch.Tensor.new_tensor) and not any(
            map(torch.is_tensor, args[-1:])
        ):
            self._trace.refuse_copying()
        if func is F.one_hot and self._trace.device.type == "cpu":
            func = _one_hot
        return func(*args, **(kwargs or {}))


def _one_hot(input: torch.Tensor, num_classes: int = -1) -> torch.Tensor:
    """Without the check of the labels' range, which torch makes only on a CPU."""
    if num_classes < 0:
        return F.one_hot(input)
    return input.new_zeros(*input.shape, num_classes).scatter_(-1, input[..., None], 1)


def _tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in _tensors_in(each)]
    return [value] if isinstance(value, torch.Tensor) else []


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0
