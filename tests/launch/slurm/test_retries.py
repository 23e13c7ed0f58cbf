"""What `--wait` does about failed runs. Each job is one worker, in this process."""

import re
from pathlib import Path

import pytest

from dgbench.launch.slurm import wait
from dgbench.launch.slurm.submit import Submitter
from dgbench.launch.worker import Worker
from dgbench.planning.plan import Plan
from tests.helpers import TOYS, let_workers_run_here, plan_of

LAUNCH = ("sweep", "launch", "toy.toml", "--on", "slurm", "--wait")
ONCE = """
class Once(Plain):
    def loss(self, batch):
        if self.step == 6 and not Path("tried").exists():
            Path("tried").touch()
            raise RuntimeError("a passing fault")
        return super().loss(batch)
"""


@pytest.fixture(autouse=True)
def _jobs_run_here(stand_in, monkeypatch):
    def submit(self, jobs):
        for _ in range(jobs):
            self.submitted.append(name := self.launch.new_name("job"))
            Worker(name, str(self.store.root), str(self.launch.folder), "cpu")()

    for command in ("sbatch", "srun", "squeue", "scontrol", "scancel"):
        stand_in(command, "")
    monkeypatch.setattr(Submitter, "submit", submit)
    monkeypatch.setattr(wait, "_FIRST_POLL_SECONDS", 0)
    let_workers_run_here(monkeypatch)
    monkeypatch.setattr(Plan, "has_outside_code", False)  # or the toys would be trained in forks


def test_failed_runs_are_retried_for_as_long_as_that_saves_some(dgbench, store):
    Path("mine.py").write_text(TOYS.read_text() + ONCE)
    refined = "[algorithm.refined]\nbase = 'Once'\nrefine = 'calibrate'"
    plan = plan_of(refined, algorithms=["Once", "Faulty", "refined"], plugins=["mine.py"])
    said = dgbench(*LAUNCH, exits=1).stderr
    assert re.findall(r"Retrying (\d)", said) == ["3", "1"]
    assert [store.runs.state(run.id) for run in plan.runs()] == ["done", "failed", "done"]


def test_a_run_that_fails_twice_is_left_to_the_next_launch(dgbench, monkeypatch):
    plan_of(algorithms=["Faulty"])
    monkeypatch.setenv("TOY_CURE", "cure")
    said = dgbench(*LAUNCH, exits=1).stderr
    assert (said.count("Retrying"), said.count("failed RuntimeError: the toy broke")) == (1, 2)
    Path("cure").touch()
    assert "Retrying" not in dgbench(*LAUNCH).stderr
