"""A GPU that this build of torch cannot use. The errors are in torch's own words."""

import pytest
import torch

from dgbench.errors import InputError
from dgbench.launch.local.slots import local_slots, suggestion_of_tf32, why_it_is_slow
from dgbench.launch.worker_pool import Slot
from dgbench.training import devices
from tests.helpers import ACCELERATORS, plan_of, write_sweep

TOO_OLD = "The NVIDIA driver on your system is too old (found version {}). Please update your GPU"
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nCUDA kernel"
CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]


def raising(text):
    def function(*_, **__):
        raise RuntimeError(text)

    return function


@pytest.fixture
def machine(monkeypatch):
    def has(gpus=1, capability=(7, 0), name="Tesla V100", error=None, build="13.0"):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(devices, "has_nvidia_driver", lambda: True)
        monkeypatch.setattr(torch.version, "cuda", build)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        for function, stand_in in {
            "device_count": lambda: gpus,
            "is_available": lambda: bool(gpus and not error),
            "init": raising(error) if error else lambda: None,
            "get_arch_list": lambda: CUDA_13,
            "get_device_capability": lambda: capability,
            "get_device_name": lambda: name,
        }.items():
            monkeypatch.setattr(torch.cuda, function, stand_in)

    return has


@pytest.mark.parametrize(
    ("device", "error", "cause", "remedy"),
    [
        (
            "cuda",
            TOO_OLD.format(12020),
            "13.0, but the NVIDIA driver supports only CUDA 12.2",
            "12.6",
        ),
        ("cuda", TOO_OLD.format(11080), "supports only CUDA 11.8", "11.8 or older"),
        ("cuda", None, "no kernels for the Tesla V100 (compute capability 7.0)", "12.6"),
        ("auto", None, "no kernels for the Tesla V100 (compute capability 7.0)", "12.6"),
    ],
)
def test_a_launch_names_the_cause_and_trains_nothing(
    dgbench, store, machine, device, error, cause, remedy
):
    machine(error=error)
    said = dgbench("sweep", "launch", write_sweep(), "--device", device, exits=2).stderr
    assert cause in said
    assert f"for CUDA {remedy} (see pytorch.org" in said
    assert not store.sweeps.names()
    assert devices.choose_device("cpu").type == "cpu"


def test_with_an_old_driver_the_cpu_still_works_and_a_launch_says_why(machine):
    machine(error=TOO_OLD.format(12020))
    assert devices.choose_device().type == "cpu"
    [warning] = why_it_is_slow(None, "auto", local_slots("auto", 1, 1))
    assert (
        "supports only CUDA 12.2. Reinstall torch and torchvision in a build for CUDA 12.6"
        in warning
    )


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (12, 1)])
def test_a_gpu_that_the_build_covers_is_taken(machine, capability):
    machine(capability=capability)
    assert devices.choose_device().type == "cuda"


@pytest.mark.parametrize("device", ACCELERATORS)
def test_a_real_gpu_is_taken(device):
    assert devices.choose_device().type == device
    devices.check_works(devices.choose_device(device))


@pytest.mark.parametrize(
    ("capability", "error", "expected"),
    [
        ((7, 0), NO_KERNEL, "no kernels for the Tesla V100 .* an older build"),
        ((15, 0), NO_KERNEL, "a newer build"),
        ((8, 0), TOO_OLD.format(12040), "supports only CUDA 12.4"),
        ((8, 0), "CUDA error: uncorrectable ECC error\nmore", "uncorrectable ECC error$"),
    ],
)
def test_a_workers_first_operation_names_it_too(machine, monkeypatch, capability, error, expected):
    machine(capability=capability)
    monkeypatch.setattr(torch, "ones", raising(error))
    with pytest.raises(InputError, match=expected):
        devices.check_works(torch.device("cuda"))


@pytest.mark.parametrize(
    ("build", "cause"), [(None, "built for CPUs only"), ("13.0", "Error 804: forward compat")]
)
def test_a_driver_with_no_gpu_for_torch_gets_a_warning(machine, monkeypatch, build, cause):
    def warnings(device):
        return list(why_it_is_slow(None, device, local_slots(device, 1, 1)))

    machine(gpus=0, error="Error 804: forward compatibility was attempted", build=build)
    [warning] = warnings("auto")
    assert warning.startswith("training on the CPU")
    assert cause in warning
    assert not warnings("cpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not warnings("auto")


@pytest.mark.parametrize(
    ("capability", "keys", "is_suggested"),
    [
        ((9, 0), {}, True),
        ((7, 5), {}, False),
        ((8, 0), {"precision": "fp32"}, False),
        ((8, 0), {"tables": "[algorithm.ERM]\nprecision = 'bf16'"}, False),
        ((8, 0), {"algorithms": ["Linear"]}, False),
    ],
)
def test_tf32_is_suggested_until_a_precision_is_chosen(monkeypatch, capability, keys, is_suggested):
    plan = plan_of(**keys)
    monkeypatch.setattr("torch.version.cuda", "12.6")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda _: capability)
    assert bool(suggestion_of_tf32(plan, [Slot("cuda", "0")])) == is_suggested
    assert suggestion_of_tf32(plan, [Slot("cpu")]) is None


def test_tf32_is_not_suggested_once_a_sweep_has_results(dgbench, monkeypatch):
    monkeypatch.setattr("dgbench.launch.local.slots.suggestion_of_tf32", lambda *_: "Try TF32.")
    for trials in (1, 2):
        said = dgbench("sweep", "launch", write_sweep(trials=trials), "--workers", 1).stderr
        assert ("Try TF32." in said) == (trials == 1)
