"""Choosing a device, and setting torch up to give comparable results on it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from dgbench.caller import flag
from dgbench.errors import InputError
from dgbench.training import randomness

#: torch's builds for it have kernels for compute capabilities 5.0 to 9.0, and need no newer driver
#: than CUDA 12.0's.
_OLDER_CUDA = "12.6"


def choose_device(requested: str = "auto") -> torch.device:
    """Raises InputError if torch would take a GPU that it has no kernels for."""
    device = find_device(requested)
    if device.type == "cuda" and (cause := _why_gpu_is_too_old()):
        raise InputError(f"{cause}, or use {flag('device', 'cpu')}")
    return device


def find_device(requested: str = "auto") -> torch.device:
    """Unlike `choose_device`, it leaves a worker fit to be forked. Then use `check_works`."""
    if requested in ("auto", "cuda") and torch.cuda.device_count() and torch.cuda.is_available():
        return torch.device("cuda")
    if requested in ("auto", "mps") and torch.backends.mps.is_available():
        return torch.device("mps")
    if requested in ("auto", "cpu"):
        return torch.device("cpu")
    cause = f"; {why_no_gpu()}" if requested == "cuda" and has_nvidia_driver() else ""
    raise InputError(f"torch finds no such device on this machine: {requested}{cause}")


def has_nvidia_driver() -> bool:
    return Path("/dev/nvidiactl").exists()


def is_built_for_gpus() -> bool:
    return bool(torch.version.cuda or torch.version.hip)


def why_no_gpu() -> str:
    """The cause and the remedy, on a machine with an NVIDIA driver."""
    if not is_built_for_gpus():
        return f"torch {torch.__version__} is built for CPUs only. {_install('a build for CUDA')}"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        return _why_driver_is_too_old(error) or (
            f"torch cannot use the GPU ({_first_line(error)}). See whether nvidia-smi lists one"
        )
    return "torch finds no GPU. See whether nvidia-smi lists one"


def check_works(device: torch.device) -> None:
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        cause = _why_driver_is_too_old(error)
        if "no kernel image" in str(error):
            cause = _why_gpu_is_too_old() or f"{_no_kernels()}. {_install('a newer build')}"
        cause = cause or _first_line(error)
        raise InputError(f"the {device} device does not work: {cause}") from error


def _why_driver_is_too_old(error: RuntimeError) -> str | None:
    if not (found := re.search(r"driver .* too old \(found version (\d+)\)", str(error))):
        return None
    major, minor = divmod(int(found[1]) // 10, 100)
    build = _OLDER_CUDA if _OLDER_CUDA.startswith(f"{major}.") else f"{major}.{minor} or older"
    return (
        f"torch {torch.__version__} is built for CUDA {torch.version.cuda}, but the NVIDIA driver "
        f"supports only CUDA {major}.{minor}. {_install(f'a build for CUDA {build}')}"
    )


def _why_gpu_is_too_old() -> str | None:
    """It creates no context, which would take memory from the workers."""
    built = [int(number) for number in re.findall(r"_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    if not (torch.version.cuda and built):
        return None
    major, minor = torch.cuda.get_device_capability()
    if 10 * major + minor >= min(built):
        return None
    return f"{_no_kernels()}. {_install(f'an older build, such as for CUDA {_OLDER_CUDA}')}"


def _no_kernels() -> str:
    major, minor = torch.cuda.get_device_capability()
    return (
        f"torch {torch.__version__}, built for CUDA {torch.version.cuda}, has no kernels for the "
        f"{torch.cuda.get_device_name()} (compute capability {major}.{minor})"
    )


def _install(build: str) -> str:
    return f"Reinstall torch and torchvision in {build} (see pytorch.org/get-started/locally)"


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def visible_gpus() -> list[str]:
    """This process's CUDA devices, as CUDA_VISIBLE_DEVICES would name each to another."""
    count = torch.cuda.device_count()
    if listed := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return [name.strip() for name in listed.split(",")][:count]
    return [str(number) for number in range(count)]


def has_tf32() -> bool:
    """Whether every visible GPU is NVIDIA's Ampere or later."""
    numbers = range(torch.cuda.device_count() if torch.version.cuda else 0)
    return min((torch.cuda.get_device_capability(each)[0] for each in numbers), default=0) >= 8


def least_gpu_memory() -> int:
    numbers = range(torch.cuda.device_count())
    return int(min(torch.cuda.get_device_properties(each).total_memory for each in numbers))


def configure(device: torch.device, threads: int, precision: str = "fp32") -> None:
    """Called before each run, since the one before may have changed any of this."""
    torch.set_num_threads(threads)
    torch.set_default_dtype(torch.float32)
    torch.set_grad_enabled(True)
    if device.type == "cuda":
        # cuDNN would convolve with 10-bit mantissas on recent GPUs, and in full on older ones.
        allow_tf32(precision == "tf32")


def allow_tf32(is_allowed: bool) -> None:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = is_allowed


def allows_tf32() -> bool:
    return bool(torch.backends.cuda.matmul.allow_tf32)


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        getattr(torch, device.type).synchronize()


@contextmanager
def settings_restored(device: torch.device) -> Iterator[None]:
    """Undoes `configure`, and any seeding, for a process that is the user's own."""
    threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
    on_cuda: list[Any] = [torch.backends.cudnn, torch.backends.cuda.matmul]
    backends = on_cuda if device.type == "cuda" else []
    allow_tf32 = [backend.allow_tf32 for backend in backends]
    generators = randomness.get_state(device)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_default_dtype(dtype)
        for backend, allowed in zip(backends, allow_tf32, strict=True):
            backend.allow_tf32 = allowed
        randomness.set_state(generators, device)


def describe(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name()})" if device.type == "cuda" else device.type
