"""What users made with the release at commit 2f18e43 still works.

That commit wrote the folder of its name. Never regenerate or edit it.
"""

import io
import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import dgbench as dg
from dgbench.cli import main
from dgbench.planning.algorithms import algorithm_entry
from dgbench.planning.planner import make_plan
from dgbench.planning.sweep_file import read_origin
from dgbench.plugin_code.source_hash import source_hash
from dgbench.registry import Registry
from dgbench.store import Store
from dgbench.training.run_builder import RunBuilder
from tests.helpers import finish
from tests.plugin_code.project import edit

RELEASED = Path(__file__).with_name("2f18e43")
IN_STORE = ("--store", "store")

# A source hash is of the code as Python prints it, which changes between versions.
same_python = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="made with Python 3.11")


@pytest.fixture(autouse=True)
def _project():
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)


def test_its_store_gives_the_same_figures(dgbench):
    table = ("table", "lab", "--format", "csv", "--plugin", "lab.py", *IN_STORE)
    assert dgbench(*table).stdout == Path("scores.csv").read_text()
    assert dgbench(*table, "--metric", "Mistakes").stdout == Path("mistakes.csv").read_text()
    scores = dg.read_sweep("lab", "store", plugins=["lab.py"]).scores
    assert sorted(scores.value) == pytest.approx(sorted(pd.read_csv("scores.csv").value))


@same_python
def test_a_launch_trains_nothing_and_marks_no_run_as_outdated(dgbench):
    launch = dgbench("sweep", "launch", "lab.toml", *IN_STORE)
    assert "6 runs, 6 done, nothing to train" in launch.stderr
    assert "another version" not in launch.stderr
    assert "‡" not in launch.stdout
    table = dgbench("table", "lab", "--format", "csv", *IN_STORE)
    assert table.stdout == Path("scores.csv").read_text()

    edit("lab.py", "2 * self.backbone", "3 * self.backbone")
    assert set(dg.read_sweep("lab", "store").scores.query("outdated").algorithm) == {"RiskGap"}


@same_python
def test_no_run_of_any_built_in_would_be_marked_as_outdated():
    released, registry = json.loads(Path("source-hashes.json").read_text()), Registry()
    erm, mlp = registry.load("algorithm", "ERM"), registry.load("backbone", "mlp")
    for name, expected in released["algorithm"].items():
        assert source_hash(*algorithm_entry(registry, name).classes, mlp) == expected, name
    for name, expected in released["backbone"].items():
        assert source_hash(erm, registry.load("backbone", name)) == expected, name


@same_python
def test_its_checkpoint_resumes():
    origin = read_origin(Path("lab.toml")).model_copy(update={"overrides": ("trials=2",)})
    plan, claims = make_plan(origin), Store("store").claims
    [run] = [run for run in plan.runs() if run.id in claims.begun()]
    builder = RunBuilder(plan, torch.device("cpu"))
    resumed, undisturbed = builder.trainer(run), builder.trainer(run)
    with (claims.folder_of(run.id) / "checkpoint.pt").open("rb") as file:
        resumed.restore(file, lambda saved: builder.plugins.continue_from(run, saved))
    assert resumed.step == 7
    assert finish(resumed).sums["loss"] == pytest.approx(finish(undisturbed).sums["loss"], rel=1e-4)


def test_its_exported_model_gives_the_same_predictions(dgbench):
    text = dgbench("predict", "model.safetensors", "visits.csv", "--plugin", "lab.py").stdout
    now, released = pd.read_csv(io.StringIO(text)), pd.read_csv("predictions.csv")
    pd.testing.assert_frame_equal(now, released, atol=1e-6)


def test_its_public_names_and_flags_remain():
    released = json.loads(Path("interface.json").read_text())
    assert set(released["names"]) <= set(dg.__all__)
    for words, flags in released["flags"].items():
        command = main
        for word in words.split():
            command = command.commands[word]
        assert set(flags) <= {flag for option in command.params for flag in option.opts}, words
