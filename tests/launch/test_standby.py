"""The worker that imports torch while the launcher, in a new process, is still planning."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from dgbench.launch.local.standby import standing_by
from dgbench.launch.worker import Worker
from tests.helpers import assert_same_as_undisturbed, plan_of, wait_for, write_sweep

LAUNCH = [sys.executable, "-m", "dgbench", "sweep", "launch", "toy.toml", "--workers", "1"]


@pytest.fixture
def scratch(monkeypatch):
    (folder := Path("scratch").absolute()).mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", None)
    return folder


def standbys(scratch):
    processes = psutil.process_iter(["cmdline"])
    return [each for each in processes if str(scratch) in " ".join(each.info["cmdline"] or ())]


@pytest.mark.unforked
def test_it_becomes_the_first_worker(dgbench, store, scratch):
    plan = plan_of(trials=2)
    subprocess.run([*LAUNCH, "--device", "cpu"], check=True)
    [launch] = store.sweeps.launches("toy")
    [log] = launch.logs()
    assert log.name == "worker_log.out"  # and not submitit's, which is elsewhere
    assert log.read_text().count("done at step 12") == 2
    assert not [*standbys(scratch), *scratch.glob("dgbench-*")]
    assert_same_as_undisturbed(dgbench, store, plan)


@pytest.mark.unforked
@pytest.mark.parametrize(("gpu", "threads"), [(None, 2), ("5", 1)])
def test_it_ends_if_the_first_worker_needs_other_settings(scratch, monkeypatch, gpu, threads):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3, 5")
    with standing_by("auto") as standby:
        assert standbys(scratch)
        assert standby.take(Worker("w", "store", "launch", "cuda", gpu), threads) is None
        assert not standbys(scratch)
    assert not list(scratch.glob("dgbench-*"))


def test_it_ends_when_the_launcher_is_killed(store, scratch):
    Path("slow.py").write_text("import time\nopen('planning', 'w')\ntime.sleep(60)")
    write_sweep(plugins=["slow.py"])
    with subprocess.Popen(LAUNCH) as launcher:
        wait_for(Path("planning").exists)
        assert standbys(scratch)
        launcher.kill()
    wait_for(lambda: not standbys(scratch), seconds=20)
    assert not store.exists()


def test_a_launch_does_without_it_if_there_is_no_room(monkeypatch):
    monkeypatch.setattr(os, "mkfifo", lambda path: Path(path, "absent").touch())
    with standing_by("cpu") as standby:
        assert standby is None
