from pathlib import Path

import numpy as np
import pytest
import torch

from dgbench.selection import scope
from dgbench.selection.strata import in_strata
from dgbench.training.run_builder import RunBuilder
from tests.helpers import TOYS, plan_of, train_into

RIGGED = Path(__file__).with_name("rigged.py")
KEYS = {"datasets": ["Fixed"], "targets": None, "plugins": [str(RIGGED), str(TOYS)]}


def own_plan(tables="", **keys):
    return plan_of(tables, **KEYS | {"draws": "per-target"} | keys)


def draws_of(plan):
    """What each run drew, by algorithm, trial and target."""
    builder, found = RunBuilder(plan, torch.device("cpu")), {}
    for run in plan.runs():
        if run.candidate:
            data = builder.trainer(run).run_data
            found[run.algorithm.label, run.spec.trial, *run.spec.held_out] = {
                "lr": run.spec.hparams["lr"],
                "split": tuple(data.evaluated["c", "out"]),
            }
    return found


@pytest.mark.parametrize(("draws", "distinct"), [("shared", 2), ("per-target", 6)])
def test_algorithms_share_every_draw_and_targets_only_shared_ones(draws, distinct):
    found = draws_of(own_plan(algorithms=["ERM", "CORAL"], trials=2, candidates=2, draws=draws))
    for what in ("lr", "split"):
        assert len({each[what] for each in found.values()}) == distinct
    assert all(each == found["ERM", *key[1:]] for key, each in found.items())


def test_two_datasets_with_the_same_domains_draw_apart():
    tables = "[dataset.Big]\nkind = 'Blobs'\nsizes = [90, 90, 90, 90]"
    plan = own_plan(tables, datasets=["Blobs", "Big"], targets=["north"], candidates=2)
    assert len({run.spec.hparams["lr"] for run in plan.runs() if run.candidate}) == 2
    assert len({run.spec.randomness for run in plan.runs()}) == 2


def test_a_draw_does_not_depend_on_the_rest_of_the_sweep():
    def ids(plan):
        return {run.id for run in plan.runs()}

    large = own_plan(algorithms=["CORAL", "ERM"], trials=3, candidates=3)
    small = own_plan(targets=["b"], trials=2, candidates=2)
    part = scope.narrowed(scope.beginning(large, 2, 2), [], ["b"], ["ERM"])
    assert ids(small) == ids(part) < ids(large)
    assert part.datasets[0].algorithms == small.datasets[0].algorithms
    assert not ids(small) & ids(own_plan(trials=2, candidates=2, draws="shared"))


def test_planning_says_which_runs_are_no_longer_shared():
    said = []
    plan = own_plan(rules=["leave-one-domain-out"], warn=said.append)
    # Each of 3 targets needs itself and 2 pairs. With shared draws, a pair serves both its targets.
    assert len(list(plan.runs())) == 9
    assert any("9 runs in place of 6" in each for each in said)


def test_targets_that_share_random_examples_are_one_stratum():
    said = []
    plan = own_plan(datasets=["Fixed", "Blobs"], trials=2, warn=said.append)
    assert [each for each in said if "not independent" in each and "Blobs" in each] == said
    assert said
    fixed, blobs = np.arange(6.0).reshape(3, 2), np.arange(8.0).reshape(4, 2)
    strata = in_strata(plan.datasets, [fixed, blobs])
    assert strata.shape == (2, 4)
    np.testing.assert_allclose(strata.mean(axis=1), (fixed.mean(axis=0) + blobs.mean(axis=0)) / 2)
    shared = own_plan(trials=2, draws="shared")
    np.testing.assert_allclose(in_strata(shared.datasets, [fixed]), [[2], [3]])


def test_views_and_exports_use_each_targets_own_settings(dgbench, store):
    train_into(store, plan := own_plan(candidates=2))
    rates = {run.spec.held_out[0]: run.spec.hparams["lr"] for run in plan.runs() if run.candidate}
    assert "drew its own values of lr" in dgbench("table", "toy", "--by", "lr", exits=2).stderr
    text = dgbench("table", "toy", "--by", "lr", "--target", "b", "--format", "csv").stdout
    assert {float(line.split(",")[-1]) for line in text.splitlines()[1:]} == {0.001, rates["b"]}
    dgbench("report", "toy", "--out", "report")
    said = dgbench("export", "toy", "--final", "--out", "model").output
    assert "Of 1 setting" in said
    assert "only one target tried" in said
