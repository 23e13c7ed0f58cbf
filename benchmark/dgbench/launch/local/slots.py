"""How many workers this machine gets, on which devices, and what would slow them."""

import math
import os
from collections.abc import Iterator, Sequence

from dgbench.caller import flag
from dgbench.launch import decoding
from dgbench.launch.local.gpu_sharing import runs_per_gpu
from dgbench.launch.worker_pool import Slot, gpu_slots
from dgbench.planning import sweep_file
from dgbench.planning.plan import Plan
from dgbench.training import devices


def local_slots(
    device: str, workers: int | None, threads: int, plan: Plan | None = None, runs: float = math.inf
) -> list[Slot]:
    """Returns one slot per worker.

    By default there are as many as the cores allow. If `plan` is given, and its `runs` have to
    share the GPUs, their memory is considered too. That takes seconds, as it loads the data.
    """
    kind = devices.choose_device(device).type
    if kind == "cuda":
        gpus, each = devices.visible_gpus(), 1
        if plan and not workers and runs > len(gpus):
            each = runs_per_gpu(plan, devices.least_gpu_memory(), cores() // len(gpus))
        return gpu_slots(kind, gpus, workers or each * len(gpus))
    default = 1 if kind == "mps" else max(1, cores() // threads)
    return [Slot(kind)] * (workers or default)


def why_it_is_slow(plan: Plan, device: str, slots: Sequence[Slot]) -> Iterator[str]:
    """Warnings, if this machine's GPUs will be unused or starved. `device` is as requested."""
    if slots[0].device == "cuda":
        images, gpus = decoding.supplies(plan), len({slot.gpu for slot in slots})
        remedies = "use {} cores", flag("workers")
        yield from decoding.shortages(images, gpus, len(slots), cores(), *remedies)
    elif is_gpu_unused(device):
        yield f"training on the CPU, although there is an NVIDIA driver: {devices.why_no_gpu()}"


def is_gpu_unused(device: str) -> bool:
    """Given that torch has chosen no GPU: whether there seems to be one, and the user wants it."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return device == "auto" and devices.has_nvidia_driver() and not is_hidden


def suggestion_of_tf32(plan: Plan, slots: Sequence[Slot]) -> str | None:
    """For a sweep that has no results yet, and leaves its precision to the default."""
    if slots[0].device != "cuda" or not devices.has_tf32():
        return None
    sweep = sweep_file.parse(plan.origin)
    recipes = [dataset.recipe_of(row.trained) for dataset, row in plan.rows()]
    is_chosen = sweep.precision or sweep.protocol or any(r.precision != "fp32" for r in recipes)
    if is_chosen or not any(each.backbone and not each.frozen for each in recipes):
        return None
    return (
        'On this GPU, precision = "tf32" trains a large network up to twice as fast. It is part of '
        "each run's id, so runs that are trained without it cannot be reused. To hide this, set "
        'precision = "fp32".'
    )


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return count or 1
