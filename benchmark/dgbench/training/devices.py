"""Choosing a device, and setting torch up to give comparable results on it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from dgbench.errors import InputError
from dgbench.training import randomness


def choose_device(requested: str = "auto") -> torch.device:
    available = {
        "cuda": torch.cuda.device_count() > 0 and torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if requested == "auto":
        return torch.device(next(name for name, found in available.items() if found))
    if not available[requested]:
        raise InputError(f"torch finds no such device on this machine: {requested}")
    return torch.device(requested)


def has_nvidia_driver() -> bool:
    return Path("/dev/nvidiactl").exists()


def check_works(device: torch.device) -> None:
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        raise InputError(f"the {device} device does not work: {error}".splitlines()[0]) from error


def visible_gpus() -> list[str]:
    """This process's CUDA devices, as CUDA_VISIBLE_DEVICES would name each to another."""
    count = torch.cuda.device_count()
    if listed := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return [name.strip() for name in listed.split(",")][:count]
    return [str(number) for number in range(count)]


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
        torch.backends.cudnn.allow_tf32 = precision == "tf32"
        torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"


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


def send(values: NDArray[Any], device: torch.device) -> torch.Tensor:
    """From pinned memory, the copy waits for nothing, so the host runs ahead of the GPU."""
    tensor = torch.from_numpy(values)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor if device.type == "cpu" else tensor.to(device)
