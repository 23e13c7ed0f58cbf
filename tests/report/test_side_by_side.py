"""Algorithms or rules as columns, the rules' own scores, and what a table says of its labels."""

from pathlib import Path

import pytest

from dgbench.report.plots import sensitivity
from dgbench.workflow.scores import Query, read_score_sets
from tests.helpers import hierarchy_table, made_up_result, plan_of, write_sweep
from tests.report.test_breakdowns import fill_with
from tests.report.test_tables import cells


def result_of(run):
    """Validation likes γ = 1, the oracle γ = 3. The target gets 10 γ + 2 · trial; ERM has γ = 5."""
    [target], gamma = run.spec.held_out, run.spec.hparams.get("gamma", 5)
    score = 10 * gamma + 2 * run.spec.trial + 20 * (target == "east")
    correct = {"west/out": [90 / gamma], f"{target}/out": [gamma], f"{target}/in": [score]}
    return made_up_result(run, correct, steps=[12])


@pytest.fixture
def plan(store):
    keys = {"algorithms": ["ERM", "AFLAC"], "rules": ["training-domain", "oracle"], "trials": 2}
    tables = "[hparams]\ngamma = [1, 3]"
    return fill_with(store, plan_of(tables, **keys, targets=["north", "east"]), result_of)


def test_algorithms_side_by_side(plan, dgbench):
    table = dgbench("table", "toy", "--across", "algorithms", "--rule", "oracle").stdout
    assert "ORACLE" in table.splitlines()[0]
    assert "Unequal budgets" in table
    assert cells(table) == [
        ["Dataset, target", "ERM", "AFLAC"],
        ["Blobs, north", "51.0 ± 1.0", "31.0 ± 1.0"],
        ["Blobs, east", "71.0 ± 1.0", "51.0 ± 1.0"],
        ["Blobs, Avg", "61.0 ± 1.0", "41.0 ± 1.0"],
    ]


def test_rules_side_by_side(plan, dgbench):
    arguments = ["--across", "rules", "--algorithm", "aflac", "--target", "north"]
    table = dgbench("table", "toy", *arguments).stdout
    assert cells(table) == [
        ["Dataset, target", "training-domain", "oracle (ORACLE)"],
        ["Blobs, north", "11.0 ± 1.0", "31.0 ± 1.0"],
    ]
    assert table.count("Backbone: mlp; 12 steps") == 1


def test_a_note_names_the_datasets_that_it_holds_for(store, dgbench):
    tables = "[dataset.Other]\nkind = 'Blobs'\nscramble = 'west'"
    plan = plan_of(tables, datasets=["Blobs", "Other"])
    fill_with(store, plan, lambda run: run.dataset.label == "Blobs" and result_of(run))
    table = dgbench("table", "toy", "--across", "algorithms").stdout
    assert cells(table)[1:] == [["Blobs, north", "50.0"], ["Other, north", "–"]]
    assert "- (on Other) ERM has 1 missing run" in table


def test_a_rules_own_scores_against_a_hyperparameter(plan, store, dgbench):
    # The mean over three sources, of which west alone scores: 90% or 30%.
    arguments = ["--by", "gamma", "--rule-score", "--rule", "training-domain", "--target", "north"]
    assert cells(dgbench("table", "toy", *arguments).stdout)[2] == [
        "AFLAC",
        "0.300 ± 0.000",
        "0.100 ± 0.000",
    ]
    query = {"by": "gamma", "rules": ["training-domain"], "targets": ["north"]}
    both = [read_score_sets(plan, store, Query(**query, rule_score=each)) for each in (False, True)]
    target, rule = sensitivity.draw(*both).axes
    assert list(target.lines[-1].get_ydata()) == pytest.approx([11, 31])
    [line] = rule.lines
    assert list(line.get_ydata()) == pytest.approx([0.3, 0.1])
    assert dgbench("plot", "toy", *arguments).stdout == "toy-gamma.png\n"
    assert Path("toy-gamma.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "arguments",
    [["--across", "rules", "--by", "gamma"], ["--rule-score", "--metric", "f1"]],
)
def test_options_that_exclude_each_other(plan, dgbench, arguments):
    assert arguments[0] in dgbench("table", "toy", *arguments, exits=2).stderr


def test_a_launch_with_a_hierarchy_says_which_labels_each_row_saw(dgbench):
    tables = hierarchy_table(rest="exact = ['east']") + "[rule.hierarchy-cv2]\nfolds = 2"
    sweep = write_sweep(tables, algorithms=["ERM", "CoarseFineTune"], rules=["hierarchy-cv2"])
    table = dgbench("sweep", "launch", sweep, "--workers", 1).stdout
    assert "Rule: hierarchy-cv2, by log-likelihood." in table
    assert (
        "Coarse labels only in north, south, west. Groups: furry (cat, dog); slimy (eel)." in table
    )
    assert "Trained on the exactly labelled sources alone: ERM." in table
    assert all(0 < float(row[1]) < 100 for row in cells(table)[1:])
    assert len(cells(dgbench("table", "toy", "--per-class").stdout)[0]) == 1 + 3
