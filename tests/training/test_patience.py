"""Runs that end once source validation stops getting better."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dgbench as dg
from dgbench.report.statistics import search
from dgbench.selection import selector
from dgbench.selection.criteria import load_criteria
from dgbench.selection.patience import Waiting
from dgbench_plugins.metrics.classification import Accuracy
from tests.helpers import (
    TOYS,
    assert_same_evaluations,
    finish,
    interrupted_at,
    plan_of,
    train_into,
    trainer_of,
)

SOURCES = ("east", "south", "west")
LONG = {"steps": 40, "eval_every": 2}
#: With no learning rate every evaluation ties, so a run ends as soon as it may.
STILL = "[hparams]\nlr = 0\n"
PLUGIN = """
import dgbench as dg

class MeanLoss(dg.Metric):
    needs, higher_is_better = ("examples", "loss"), False

    def compute(self, sums):
        return sums["loss"].sum(axis=-1) / sums["examples"].sum(axis=-1)

class Last(dg.SelectionRule):
    def scores(self, candidate):
        return {candidate.main.steps[-1]: 0.0}

class AtTheEnd(Last):
    needs_all_steps = True
"""


@pytest.fixture
def plugins():
    Path("mine.py").write_text(PLUGIN)
    return [str(TOYS), "mine.py"]


def evaluations_made(scores, patience):
    """The first length at which the earliest best score is `patience` places from the end."""
    for n in range(1, len(scores) + 1):
        known = [-math.inf if math.isnan(each) else round(each, 12) for each in scores[:n]]
        if max(known) > -math.inf and n - 1 - known.index(max(known)) == patience:
            return n
    return len(scores)


@given(st.lists(st.none() | st.integers(0, 4), min_size=1, max_size=12), st.integers(1, 4))
def test_only_a_strictly_better_score_with_every_prediction_resets_the_count(correct, patience):
    waiting, made = Waiting(patience, Accuracy(), ["a"], [("t", "out"), ("a", "out")]), 0
    for made, right in enumerate(correct, 1):
        sums = {
            "examples": [[20], [4]],
            "correct": [[made], [4 if right is None else right]],  # the target keeps improving
            "predicted": [[0], [3 if right is None else 4]],
        }
        waiting.add({name: np.array(each) for name, each in sums.items()})
        if waiting.is_over:
            break
    assert made == evaluations_made([math.nan if c is None else c for c in correct], patience)


def by_source(result, name):
    sums = [result.by_split()[source, "out"] for source in SOURCES]
    return np.array([each[name] for each in sums]), np.array([each["examples"] for each in sums])


@pytest.mark.parametrize("metric", ["accuracy", "worst-group", "MeanLoss"])
def test_a_run_is_the_start_of_the_full_run_and_ends_where_its_metric_says(metric, plugins):
    keys = LONG | {"tables": "[hparams]\nlr = 0.01", "select_metric": metric, "plugins": plugins}
    full, short = (finish(trainer_of(**keys, patience=each)) for each in (None, 3))
    correct, examples = by_source(full, "correct")
    scores = {
        "accuracy": (correct.sum(axis=2) / examples.sum(axis=2)).mean(axis=0),
        "worst-group": (correct / np.where(examples, examples, np.nan)),
        "MeanLoss": -(by_source(full, "loss")[0].sum(axis=2) / examples.sum(axis=2)).mean(axis=0),
    }
    scores["worst-group"] = np.nanmin(scores["worst-group"], axis=(0, 2))
    n = evaluations_made(list(scores[metric]), 3)
    assert n < 20
    assert (short.state, short.provenance["last_step"]) == ("done", 2 * n)
    assert (short.steps, short.log) == (full.steps[:n], full.log[:n])
    np.testing.assert_array_equal(short.sums["loss"], full.sums["loss"][:, :n])


@pytest.mark.parametrize(
    ("algorithm", "tables", "last_step"),
    [
        ("ERM", "", 6),
        ("VREx", "vrex_penalty_anneal_iters = 10", 16),  # step 10 has made no penalised update
        ("VREx", "vrex_penalty_anneal_iters = 99", 40),
        ("JTT", "first_stage_step_frac = 0.5", 26),
        ("SMA", "sma_start_iter = 9", 14),
        ("Both", "vrex_penalty_anneal_iters = 10\nsma_start_iter = 9", 24),
    ],
)
def test_the_count_starts_after_every_warm_up(algorithm, tables, last_step):
    tables += "\n[algorithm.Both]\nbase = 'VREx'\naverage = 'sma'" * (algorithm == "Both")
    keys = {"algorithms": [algorithm], "patience": 2, "probe": algorithm == "ERM"}
    result = finish(trainer_of(STILL + tables, **LONG, **keys, probe_steps=1))
    assert result.steps[-1] == last_step
    assert (result.probe is not None) == keys["probe"]


def test_it_resumes_exactly_in_the_middle_of_a_wait():
    keys = LONG | {"algorithms": ["Stateful"], "patience": 3}
    whole = finish(trainer_of(**keys))
    last = whole.steps[-1]
    assert last < 40
    for step in (last - 5, last - 1):
        assert_same_evaluations(finish(interrupted_at(step, **keys)), whole)


def test_patience_and_its_metric_enter_the_id_only_together():
    def id_of(**keys):
        return next(plan_of(**keys).runs()).id

    assert id_of() == id_of(select_metric="f1") == "e4b23990091fd3b36334"
    assert id_of(patience=1) == id_of(patience=1, select_metric="Accuracy", rules=["oracle"])
    ids = {id_of(), id_of(patience=1), id_of(patience=2), id_of(patience=1, select_metric="f1")}
    assert len(ids) == 4


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rules": ["training-domain", "leave-one-domain-out"]}, "leave-one-domain-out cannot be"),
        ({"rules": ["training-cv"]}, "patience: the rule training-cv .* step by step"),
        ({"rules": ["TwoFolds"]}, "TwoFolds cannot be used with patience"),
        ({"rules": ["AtTheEnd"]}, "needs runs that are trained for all their steps"),
        ({"patience": 0}, "patience: .* 1"),
        ({"patience": True}, "patience: "),
    ],
)
def test_what_cannot_work_is_refused(keys, message, plugins):
    with pytest.raises(dg.InputError, match=message):
        plan_of(**{"patience": 1, "plugins": plugins} | keys)


def test_planning_warns_of_a_patience_without_effect_and_of_a_cut_schedule():
    warnings = []
    plan_of(patience=1, warn=warnings.append)  # it can end a run at the second of 3 evaluations
    assert warnings == []
    plan = plan_of(patience=2, algorithms=["ERM", "AFLAC"], warn=warnings.append)
    assert "AFLAC on Blobs: patience may end a run before its schedule" in warnings[0]
    assert "patience = 2 cannot end a run early" in warnings[1]
    assert [bool(row.notes) for row in plan.datasets[0].algorithms] == [False, True]


def test_tables_rules_exports_and_packs_take_runs_that_ended_early(dgbench, store, plugins):
    keys = LONG | {"patience": 2, "plugins": plugins, "select_metric": "MeanLoss"}
    train_into(store, plan_of(STILL, **keys, rules=["training-domain", "oracle", "Last"]))
    text = " ".join(dgbench("table", "toy").stdout.split())
    assert "up to 40 steps" in text
    assert "2 evaluations with no better MeanLoss on source validation" in text
    assert text.count("Runs took 15% of their steps.") == 3
    assert text.count("last checkpoint is the one at which it ended") == 1
    chosen = dg.read_sweep("toy").selections
    assert dict(zip(chosen.rule, chosen.step, strict=True)) == {
        "training-domain": 2,
        "oracle": 6,
        "Last": 6,
    }
    refused = dgbench("table", "toy", "--rule", "leave-one-domain-out", exits=2)
    assert "cannot be used with patience" in refused.stderr
    assert "it has the same score" in dgbench("export", "toy", "--rule", "oracle").stderr
    assert "to step 6" in dgbench("export", "toy", "--final", "--rule", "Last", "--force").stderr

    dgbench("store", "pack", "toy", "--out", "toy.zip")
    dgbench("store", "merge", "toy.zip", "--store", "other")
    merged = dgbench("table", "toy", "--store", "other", "--plugin", "mine.py", "--format", "csv")
    assert merged.stdout == dgbench("table", "toy", "--format", "csv").stdout

    Path("mine.py").write_text(PLUGIN.replace('return sums["loss"]', 'return -sums["loss"]'))
    assert "another version of the metric MeanLoss" in " ".join(
        dgbench("table", "toy").stdout.split()
    )


def test_a_mean_curve_goes_on_to_the_longest_run(store):

    plan = plan_of("[hparams]\nlr = 0.01", **LONG, patience=2, targets=["north", "east", "west"])
    train_into(store, plan)
    read = selector.reader(store, criteria := load_criteria(plan))
    [row] = selector.select(plan, criteria, read)
    logs = [[means["loss"] for means in read(run).log] for run in plan.runs()]
    longest = max(map(len, logs))
    assert min(map(len, logs)) < longest
    held = [log + log[-1:] * (longest - len(log)) for log in logs]
    np.testing.assert_allclose(search.logged_curves(row, read)["loss"][0], np.mean(held, axis=0))


def test_status_times_a_finished_run_by_the_steps_that_it_took(dgbench, store):

    plan = plan_of(STILL, **LONG, patience=2, trials=2)
    train_into(store, plan_of(STILL, **LONG, patience=2))
    store.sweeps.save(plan)
    first, second = plan.runs()
    result = store.runs.result(first.id)
    store.runs.put(first.id, replace(result, provenance={**result.provenance, "seconds": 12}))
    with store.claims.acquire(second.id):
        said = dgbench("sweep", "status", "toy").stdout
    assert "Time left: at most about 0:01:20" in said  # 12 s for 6 steps, and 40 to go
    assert "step 0 of at most 40" in said
