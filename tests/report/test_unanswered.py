"""Logits that are NaN or infinite never pass for a score."""

import dataclasses
import math
from pathlib import Path

import numpy as np
import pytest
import torch

import dgbench as dg
from dgbench.training.evaluation.sums import class_sums
from tests.helpers import TOYS, made_up_result, plan_of, train_into
from tests.report.test_breakdowns import fill_with, lines_of

BLIND = """
import torch
from dgbench_plugins.algorithms.erm import ERM

class Blind(ERM):
    def forward(self, x):
        return self.backbone(x) * (1 if self.training else torch.nan)
"""


def fill(store, split, step, in_run=lambda run: True, **keys):
    """The steps 4, 8 and 12 score 10, 20 and 30 on the target. Every rule prefers 12, then 8."""

    def result(run):
        splits = [f"{domain}/{part}" for domain in run.dataset.domains for part in ("in", "out")]
        made_up = made_up_result(run, {name: [10, 20, 30] for name in splits})
        predicted = made_up.sums["examples"].copy()
        if in_run(run):
            predicted[made_up.splits.index(split), made_up.steps.index(step)] -= 1
        return dataclasses.replace(made_up, sums={**made_up.sums, "predicted": predicted})

    fill_with(store, plan_of(**keys), result)


def test_only_a_row_with_a_finite_top_logit_has_a_prediction():
    inf = math.inf
    logits = torch.tensor([[1, math.nan], [inf, 0], [-inf, -inf], [0, -inf], [0, 1]])
    examples, correct, predicted, _ = class_sums(logits, np.zeros(5, dtype=int))
    assert (list(examples), list(correct), list(predicted)) == ([5, 0], [1, 0], [1, 1])


@pytest.mark.parametrize(
    ("split", "step", "rule", "scores"),
    [
        (("east", "out"), 12, "training-domain", [0.2]),
        (("east", "out"), 4, "training-domain", [0.3]),
        (("north", "in"), 12, "training-domain", []),  # 0.2 would be a choice made on the target
        (("north", "in"), 8, "training-domain", [0.3]),
        (("north", "out"), 12, "training-domain", [0.3]),
        (("north", "out"), 12, "oracle", []),
    ],
)
def test_such_a_checkpoint_is_named_and_gives_no_score(dgbench, store, split, step, rule, scores):
    fill(store, split, step, rules=[rule])
    assert [float(line["value"]) for line in lines_of(dgbench)] == scores
    note = f"- ERM gave NaN or infinite logits in 1 run, on {split[0]}."
    assert note in dgbench("table", "toy").stdout


def test_a_step_is_skipped_if_an_extra_run_lacks_a_prediction(dgbench, store):
    def is_extra(run):
        return "east" in run.spec.held_out

    fill(store, ("east", "in"), 12, is_extra, rules=["leave-one-domain-out"])
    assert [float(line["value"]) for line in lines_of(dgbench)] == [0.2]


def test_classes_and_curves_have_no_such_score_either(dgbench, store):
    fill(store, ("north", "in"), 12)
    assert lines_of(dgbench, "--classes", "cat") == []
    evaluations = dg.read_sweep("toy").evaluations
    holes = evaluations[evaluations.value.isna()]
    assert holes[["domain", "split", "step"]].to_numpy().tolist() == [["north", "in", 12]]


def test_a_model_that_predicts_nothing_has_an_empty_cell(dgbench, store):
    Path("blind.py").write_text(BLIND)
    plan = plan_of(algorithms=["ERM", "Blind"], plugins=[str(TOYS), "blind.py"])
    train_into(store, plan)
    assert [line["algorithm"] for line in lines_of(dgbench)] == ["ERM"]
    table = dgbench("table", "toy").stdout
    assert "Blind gave NaN or infinite logits in 1 run, on east, north, south, west." in table
    assert "ERM gave" not in table
    said = dgbench("run", "--sweep", "toy", "--id", list(plan.runs())[1].id)
    assert "NaN or infinite logits" in said.stderr
    assert said.stdout == "No checkpoint could be selected.\n"
