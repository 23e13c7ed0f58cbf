"""Real processes on the CPU, and the GPU's part on the stand-in, with faults for it to find."""

import os
import re
import signal
import tomllib
from functools import partial
from pathlib import Path

import pytest
import torch

from dgbench.doctor import examination, exercises
from dgbench.errors import InputError
from dgbench.launch.rehearsal import Rehearsal, Stage
from dgbench.launch.worker_pool import Slot
from dgbench.planning.sweep_file import SweepFile
from dgbench.training import devices
from dgbench.training.replay import eligibility, lanes, side_by_side
from dgbench.training.replay.record import Record
from dgbench.training.replay.trace import StandIn
from dgbench.training.run_builder import RunBuilder
from tests.helpers import ACCELERATORS, ROOT, plan_of, wait_for
from tests.launch.slurm.conftest import cluster  # noqa: F401


def settings_in(output):
    """They have to be fit for a sweep file."""
    settings = tomllib.loads(output.partition("\nSettings\n")[2])
    SweepFile.parse({"algorithms": ["ERM"], "datasets": ["MNISTR"]} | settings)
    return settings


@pytest.fixture
def in_this_process(monkeypatch):
    """Timings are short, and there are two workers whose speeds add up."""

    def call(self, function, count=None):
        stage = Stage(RunBuilder(self._plan, torch.device("cpu")), 0, lambda: None)
        return [function(stage)] * count

    def with_tiny_batches(*arguments, run=exercises._run):
        (found := run(*arguments)).spec.hparams["batch_size"] = 4
        return found

    monkeypatch.setattr(Rehearsal, "call", call)
    monkeypatch.setattr(exercises, "_run", with_tiny_batches)
    monkeypatch.setattr(examination, "cores", lambda: 2)
    monkeypatch.setattr(examination, "_SECONDS_TIMED", 0.01)
    monkeypatch.setattr(exercises, "COMPARED_STEPS", 8)
    monkeypatch.setattr("dgbench.training.replay.replayer._COMPARED_STEPS", 1)


@pytest.fixture
def replaying(in_this_process, monkeypatch):
    monkeypatch.setitem(eligibility.BACK_ENDS, "cpu", StandIn)


def timed_as(monkeypatch, rate_of):
    monkeypatch.setattr(examination, "steps_per_second", lambda _, row, way, seconds: rate_of(way))


@pytest.mark.parametrize("device", ACCELERATORS)
def test_a_gpu_passes(dgbench, device):
    print(output := dgbench("doctor", "--device", device).stdout)
    assert "against the CPU" in output
    assert "does not work" not in output or device == "mps"
    assert settings_in(output).get("replay", False) == (device == "cuda")


@pytest.mark.usefixtures("replaying")
def test_it_checks_and_times_replay_alone_and_side_by_side(dgbench, store, monkeypatch):
    together, take_turns = set(), side_by_side.SideBySide.take_turns
    monkeypatch.setattr(
        side_by_side.SideBySide, "take_turns", lambda it: (together.add(len(it)), take_turns(it))
    )
    output = dgbench("doctor", "--device", "cpu").stdout
    assert output.count("the same weights") == 3
    timed = re.findall(r"^    (.+): [\d.,]+$", output, re.MULTILINE)
    assert timed == [
        *("eager", "replayed", *(f"replayed, {n} runs in one worker" for n in (2, 4, 8))),
        *("2 workers like the best of those", "fp32", "bf16"),
    ]
    assert max(together) == 8
    assert not store.exists()


@pytest.mark.usefixtures("replaying")
def test_it_advises_the_plainest_setting_that_is_nearly_the_fastest(dgbench, monkeypatch):
    by_runs, by_precision = {1: 1000, 2: 1800, 4: 3000, 8: 3200}, {"fp32": 200, "bf16": 260}
    timed_as(
        monkeypatch,
        lambda way: by_runs[way.runs_per_worker] if way.replay else by_precision[way.precision],
    )
    output = dgbench("doctor", "--device", "cpu").stdout
    assert settings_in(output) == {"replay": True, "runs_per_worker": 4, "precision": "bf16"}
    assert "2 workers like the best of those: 6,000" in output


@pytest.mark.usefixtures("replaying")
@pytest.mark.parametrize(
    ("owner", "name", "broken", "fault", "advised"),
    [
        (Record, "replay", lambda _: None, "Replayed, against eager steps: a replay", False),
        (lanes.Lane, "entered", lambda _: torch.enable_grad(), "Side by side", True),
    ],
)
def test_what_fails_its_check_is_not_advised(
    dgbench, monkeypatch, owner, name, broken, fault, advised
):
    monkeypatch.setattr(owner, name, broken)
    timed_as(monkeypatch, lambda way: (1 + 9 * way.replay) * way.runs_per_worker)
    output = dgbench("doctor", "--device", "cpu", exits=1).stdout
    assert f"FAILED: {fault}" in output
    settings = settings_in(output)
    assert (settings["replay"], settings.get("runs_per_worker", 1)) == (advised, 1)


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize(("error", "exits"), [(1e-5, 0), (0.1, 1), (torch.nan, 1)])
def test_rounding_passes_the_comparison_with_the_cpu_and_a_wrong_kernel_fails(
    dgbench, monkeypatch, error, exits
):
    linear, changes = torch.nn.functional.linear, examination.weight_changes

    def on_another_device(stage, rows, way):
        with monkeypatch.context() as patch:
            if not way.on_cpu:
                patch.setattr(torch.nn.functional, "linear", lambda *a: linear(*a) * (1 + error))
            return changes(stage, rows, way)

    monkeypatch.setattr(examination, "weight_changes", on_another_device)
    monkeypatch.setattr(devices, "choose_device", lambda _: torch.device("mps"))
    timed_as(monkeypatch, lambda _: 1)
    output = dgbench("doctor", exits=exits).stdout
    assert ("FAILED" in output) == ("Settings" not in output) == bool(exits)


@pytest.mark.usefixtures("in_this_process")
def test_it_says_why_torch_cannot_use_the_gpu(dgbench, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: False)
    monkeypatch.setattr(devices, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(devices, "is_built_for_gpus", lambda: False)
    timed_as(monkeypatch, lambda _: 1)
    for device in ("auto", "cuda"):
        output = dgbench("doctor", "--device", device, exits=1).stdout
        assert re.search("FAILED: .* is built for CPUs only. Reinstall", output)


@pytest.mark.parametrize(
    "flags", [("--set", "slurm.cpus=2"), ("--on", "slurm", "--set", "steps=5")]
)
def test_it_sets_only_what_a_job_asks_for(dgbench, flags):
    assert "takes only keys of [slurm]" in dgbench("doctor", *flags, exits=2).stderr


def meet(folder, stage):
    print("a plugin may print")
    Path(folder, str(os.getpid())).touch()
    stage.wait_for_others()
    return len(list(Path(folder).iterdir()))


def crash(_):
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_rehearsals_processes_meet_and_a_crash_is_reported(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    Path("met").mkdir()
    with Rehearsal(plan_of(), [Slot("cpu")] * 2) as rehearsal:
        assert rehearsal.call(partial(meet, "met")) == [2, 2]
        with pytest.raises(InputError, match="a timing process died"):
            rehearsal.call(crash, count=1)
    assert not any(Path("/proc", each.name).exists() for each in Path("met").iterdir())


@pytest.mark.slurm
def test_it_runs_as_a_job(dgbench, cluster):  # noqa: F811
    done = dgbench("doctor", "--on", "slurm", "--device", "cpu", "--set", "slurm.cpus=2")
    assert "no GPU, 2 CPUs" in done.stderr
    assert "against a repeat: the same weights" in done.stdout
    assert "cpus" in settings_in(done.stdout)["slurm"]
    assert not [each for each in Path().iterdir() if each.name.startswith(".")]


@pytest.mark.slurm
def test_ctrl_c_cancels_its_job(dgbench, cluster):  # noqa: F811
    doctor = dgbench.start("doctor", "--on", "slurm", "--set", "slurm.extra.begin='now+1hour'")
    wait_for(cluster.jobs, pause=0.2)
    os.killpg(doctor.pid, signal.SIGINT)
    doctor.communicate()
    assert (doctor.returncode, cluster.jobs()) == (130, {})
