"""Launches from a notebook and from a script, with real workers."""

import io
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

import dgbench as dg
from dgbench.store import Store
from tests.helpers import ROOT, assert_same_evaluations, code_blocks, plan_of, train_into, wait_for
from tests.launch.slurm.conftest import cluster  # noqa: F401
from tests.own_files import sweep_keys, visits
from tests.python_api.conftest import METHOD, cell, clinics


def trained_from_files(method, **keys):
    """The same sweep as `clinics` gives, from a CSV and a plugin file, in a store of its own."""
    Path("my_method.py").write_text(method)
    visits().to_csv("visits.csv", index=False)
    keys = {"targets": ["Oslo"], "steps": 10, "eval_every": None} | keys
    train_into(Store("files"), plan := plan_of(**sweep_keys(plugins=["my_method.py"], **keys)))
    return plan


@pytest.mark.shared
def test_the_readmes_notebook_trains_its_own_class_and_shows_the_table(
    dgbench, shared_data, monkeypatch
):
    method, launch = code_blocks("README.md", "python")
    heart = pd.read_csv(shared_data / "tables/heart.csv").drop(columns="id")
    heart["diagnosis"] = heart.pop("HeartDisease") > 0
    heart.rename(columns={"dataset": "site"}).to_csv("visits.csv", index=False)
    launch = launch.replace('name="clinics"', 'name="clinics", workers=1, set=SMALL')
    small = "SMALL = {'trials': 1, 'candidates': 1, 'steps': 30}"
    cells = [method, small, launch, "sweep.plot('heatmap')"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    monkeypatch.setenv("IPYTHONDIR", str(Path("ipython").absolute()))
    NotebookClient(notebook, kernel_name="python3", timeout=300).execute()

    shown, plot = (each.outputs[-1]["data"] for each in notebook.cells[-2:])
    assert dgbench("table", "clinics", "--format", "html").stdout in shown["text/html"]
    assert "image/png" in plot
    scores = pd.read_csv(io.StringIO(dgbench("table", "clinics", "--format", "csv").stdout))
    means = scores.groupby("algorithm").value.agg(["mean", "count"])
    assert means["count"].to_dict() == {"ERM": 4, "RiskVariance": 4}
    assert means["mean"].min() > 0.65


SLOW = """
import os, time
from pathlib import Path
import torch
from my_helper import OFFSET

class Average:
    def __init__(self, value):
        self.value = value

class Slow(Mine):
    def loss(self, batch):
        if self.step == 3 and os.environ.get("PAUSE"):
            Path("paused").touch()
            while not list(Path().glob("results/store/sweeps/*/launches/*/stop")):
                time.sleep(0.02)
            time.sleep(1)  # for the worker to see it too
        risk = super().loss(batch)
        # An object that a new algorithm lacks, so that resuming has to find its class.
        before = self.average.value if self.step else torch.zeros(())
        self.average = Average(0.5 * before + risk.detach())
        return risk * (self.average.value + OFFSET)
"""


def test_an_interrupted_script_saves_and_the_command_line_resumes_it(dgbench, store):
    Path("project").mkdir()
    Path("project/my_helper.py").write_text("OFFSET = 0.5")
    launch = "from tests.python_api.conftest import clinics\ndg.launch_sweep(clinics(Slow))\n"
    Path("project/script.py").write_text(f"{METHOD}{SLOW}{launch}print('went on')")
    with subprocess.Popen(
        [sys.executable, "project/script.py"],
        env=os.environ | {"PAUSE": "1", "PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as script:
        try:
            wait_for(lambda: Path("paused").exists() or script.poll() is not None)
        finally:
            os.killpg(script.pid, signal.SIGINT)  # as Jupyter and a terminal send it
        stdout, stderr = script.communicate()
    assert stdout == ""
    assert 'To go on: dgbench.launch_sweep("clinics")' in stderr
    assert stderr.endswith("KeyboardInterrupt\n")
    assert dg.read_sweep("clinics").status()["running"] == 0

    Path("project/script.py").unlink()
    resumed = dgbench("sweep", "launch", "clinics")
    assert re.search(r"resumed from step [4-9]", resumed.stderr)
    assert "source" not in resumed.output
    Path("project/my_helper.py").rename("my_helper.py")
    sys.modules.pop("my_helper", None)
    [run] = trained_from_files(METHOD + SLOW, algorithms=["Slow"]).runs()
    assert_same_evaluations(store.runs.result(run.id), Store("files").runs.result(run.id))


@pytest.mark.slurm
@pytest.mark.usefixtures("cluster")
def test_a_notebooks_class_and_data_reach_a_slurm_job(store):
    events = []
    sweep = dg.launch_sweep(
        clinics(cell(METHOD)["Mine"]), on="slurm", wait=True, progress=events.append
    )
    [run] = trained_from_files(METHOD, algorithms=["Mine"]).runs()
    assert list(sweep.runs.run) == [run.id]
    assert_same_evaluations(store.runs.result(run.id), Store("files").runs.result(run.id))
    assert [each for each in events if isinstance(each, dg.Progress)][-1].runs_ended == 1
