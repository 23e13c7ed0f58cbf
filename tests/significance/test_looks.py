"""Declaring comparisons, and launches that stop at a look."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.helpers import plan_of, train_into, wait_for, write_sweep
from tests.launch.slurm.conftest import cluster  # noqa: F401
from tests.significance.test_draws import RIGGED

KEYS = {
    "algorithms": ["Guess", "Right"],
    "compare": [["Right", "Guess"]],
    "datasets": ["Fixed"],
    "targets": ["a", "b"],
    "draws": "per-target",
    "plugins": [str(RIGGED)],
    "trials": 3,
}
LAUNCH = ("sweep", "launch", "toy.toml", "--workers", "1")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"compare": [["Rihgt", "Guess"]]}, "compare: unknown algorithm 'Rihgt'. Did you mean"),
        ({"compare": [["Right", "right"]]}, "Right cannot be compared with itself"),
        ({"compare": [["Right"]]}, "names two rows"),
        ({"compare": None, "looks": [3]}, "looks: a look decides a comparison"),
        ({"looks": [4]}, "a look after 4 trials is beyond trials = 3"),
        ({"looks": [2]}, "a test needs 3 trials"),
        ({"looks": [3], "trials": 6, "select": "across-trials"}, "earlier trials' scores"),
        ({"draws": "own"}, "per-target"),
    ],
)
def test_a_design_that_cannot_work_is_refused(dgbench, store, keys, cause):
    write_sweep(**KEYS | keys)
    assert cause in dgbench(*LAUNCH, exits=2).stderr
    assert not store.exists()


def test_one_pair_needs_no_outer_list():
    assert plan_of(**KEYS | {"compare": ["right", "guess"]}).declared[0].rows == ("Right", "Guess")


def test_a_launch_stops_at_the_deciding_look_and_finishes_the_other_rows(dgbench, store):
    rows = ["Guess", "Right", "Same"]
    plugin = Path(shutil.copy(RIGGED, "mine.py"))
    keys = {"algorithms": rows, "trials": 60, "looks": [30, 6], "plugins": [plugin.name]}
    write_sweep(**KEYS | keys)
    began = datetime.now(UTC).replace(microsecond=0)
    first = dgbench(*LAUNCH)
    assert "decided after 6 of 60 trials" in first.stderr
    plan = store.sweeps.plan("toy")
    assert (plan.trials, plan.looks) == (6, (6, 30, 60))
    assert {store.runs.state(run.id) for run in plan.runs()} == {"done"}
    assert len(store.runs.states()) < 6 * 60
    assert began <= datetime.fromisoformat(plan.declared[0].at) <= datetime.now(UTC)
    again = dgbench(*LAUNCH)
    assert "36 runs, 36 done, nothing to train" in again.stderr
    assert again.stdout == first.stdout == dgbench("table", "toy").stdout
    assert store.sweeps.plan("toy") == plan
    assert "Right is better" in first.stdout
    plugin.write_text(plugin.read_text().replace("column = 0", "column = 1"))
    edited = dgbench(*LAUNCH)
    assert "nothing to train" in edited.stderr
    assert "Right is better" not in edited.stdout
    assert "not tested, as the runs of Right are outdated" in edited.stdout


def test_a_launch_goes_on_until_every_comparison_is_decided(dgbench, store):
    pairs = [["Right", "Guess"], ["Same", "Guess"]]
    keys = {"algorithms": ["Guess", "Right", "Same"], "compare": pairs, "trials": 4, "looks": [3]}
    train_into(store, plan_of(**KEYS | keys | {"trials": 3}))
    write_sweep(**KEYS | keys)
    assert "24 runs, 18 done, 6 to train" in dgbench(*LAUNCH).stderr
    assert store.sweeps.plan("toy").trials == 4


@pytest.mark.slurm
def test_jobs_stop_at_the_deciding_look_with_no_launcher(dgbench, store, cluster):  # noqa: F811
    write_sweep("[slurm]\nmax_jobs = 1", **KEYS | {"trials": 300, "looks": [6]})
    dgbench("sweep", "launch", "toy.toml", "--on", "slurm")
    wait_for(cluster.jobs)
    cluster.drain()
    plan = store.sweeps.plan("toy")
    assert plan.trials == 6
    assert {store.runs.state(run.id) for run in plan.runs()} == {"done"}
    assert len(store.runs.states()) < 4 * 300
