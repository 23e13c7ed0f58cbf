"""Finding code that would fail on a GPU, without one: torch's meta device stands in for it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dgbench.checks.check import CheckFailed, CheckSkipped
from dgbench.errors import one_line

META = torch.device("meta")

_aten = torch.ops.aten
_TRANSFERS = (_aten._to_copy, _aten.copy_)
#: Their second argument holds indices, which may be on the CPU.
_INDEXING = (_aten.index, _aten.index_put, _aten.index_put_, _aten._index_put_impl_)
_NAMES_A_DEVICE = re.compile(r"CUDA|NVIDIA|\bmps\b|device type tensor to numpy", re.IGNORECASE)
_ADVICE = "make tensors with `device=x.device`, and register constants as buffers"


class _WrongDeviceError(Exception):
    pass


class _StrictDevices(TorchDispatchMode):
    """Makes the meta device behave more like a GPU.

    It refuses CPU tensors, which many meta kernels accept. Meta tensors have no values, so it
    returns ones when values are read.
    """

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, operation = kwargs or {}, func.overloadpacket
        asked = kwargs.get("device")
        if asked and asked.type not in ("cpu", "meta"):
            raise _WrongDeviceError(f"it asks for the device {asked}")
        operands = (args[:1], args[2:]) if operation in _INDEXING else (args, kwargs)
        tensors = [leaf for leaf in tree_leaves(operands) if isinstance(leaf, torch.Tensor)]
        is_on_device = any(tensor.is_meta for tensor in tensors)
        if kwargs.get("generator") and (is_on_device or (asked and asked.type == "meta")):
            raise _WrongDeviceError(f"{operation.__name__} is given a generator of the CPU")
        if not is_on_device:
            return func(*args, **kwargs)
        if operation is _aten._local_scalar_dense:
            return torch.ones((), dtype=args[0].dtype).item()
        if operation is _aten._to_copy and asked and asked.type == "cpu":
            return torch.ones(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype)
        if operation not in _TRANSFERS and any(t.is_cpu and t.ndim for t in tensors):
            raise _WrongDeviceError(f"{operation.__name__} is given a tensor that is on the CPU")
        return func(*args, **kwargs)


@contextmanager
def as_on_a_gpu() -> Iterator[None]:
    """Fails if the code names a device or mixes devices. Skips if it needs tensor values."""
    try:
        with _StrictDevices():  # type: ignore[no-untyped-call]
            yield
    except Exception as error:
        if isinstance(error, _WrongDeviceError) or _NAMES_A_DEVICE.search(str(error)):
            problem = one_line(error).removeprefix(f"{_WrongDeviceError.__name__}: ")
            raise CheckFailed(f"{problem}; {_ADVICE}") from error
        where = re.search(r"\([^()]*, line \d+\)$", one_line(error))
        raise CheckSkipped(
            f"it needs values, which torch's meta device lacks {where[0] if where else ''}".strip()
        ) from error
