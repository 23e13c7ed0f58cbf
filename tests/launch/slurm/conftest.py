import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.helpers import skip_outside_ci, wait_for


def slurm(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


class Cluster:
    """The jobs that this test has submitted, told apart by their working directory."""

    def __init__(self):
        self._folder = str(Path.cwd())

    def jobs(self, state=None, field="%T"):
        listing = slurm("squeue", "-h", "-r", "-o", f"%i|%T|%Z|{field}")
        rows = [line.split("|", 3) for line in listing.splitlines()]
        return {
            id_: value
            for id_, its_state, folder, value in rows
            if folder == self._folder and state in (None, its_state)
        }

    def restarts(self, job):
        return int(re.search(r"Restarts=(\d+)", slurm("scontrol", "show", "job", job))[1])

    def cancel_all(self):
        if jobs := self.jobs():
            slurm("scancel", *jobs)

    def drain(self, seconds=120):
        wait_for(lambda: not self.jobs(), seconds, pause=0.5)


@pytest.fixture
def cluster():
    """Never a real site's: these tests preempt other jobs, and expect the test cluster's limits."""
    named = os.environ.get("SLURM_CONF") and shutil.which("sbatch")
    if not named or "ClusterName=mini\n" not in Path(os.environ["SLURM_CONF"]).read_text():
        skip_outside_ci("no test cluster: start one and set SLURM_CONF")
    jobs = Cluster()
    yield jobs
    jobs.cancel_all()
    jobs.drain()


@pytest.fixture
def stand_in(monkeypatch):
    """Puts a shell script ahead of a command on the PATH. In it, $REAL is the real command."""
    folder, path = Path("stand-ins").absolute(), os.environ["PATH"]
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{path}")

    def put(command, script):
        file = folder / command
        file.write_text(f"#!/bin/bash\nREAL={shutil.which(command, path=path)}\n{script}\n")
        file.chmod(0o755)
        return file

    return put
