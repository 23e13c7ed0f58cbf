"""Bold, the mark for a constant answer, stray runs, the view by domain, and the leading metric."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

import dgbench as dg
from dgbench.registry import Registry
from dgbench.report.statistics import stray_runs
from dgbench.report.tables.leaderboards import leaderboards
from dgbench.training.evaluation.sums import class_sums, histogram_sums, subgroup_sums
from dgbench.workflow.scores import Query, read_score_sets
from tests.helpers import compile_latex, made_up_result, plan_of
from tests.report import stray_simulation
from tests.report.made_up import OTHER, fill_scores, variants
from tests.report.test_breakdowns import fill_with, lines_of
from tests.report.test_claims import ERROR, SCORES, averages
from tests.report.test_tables import cells, marked_cells

WRONG = "--plugin", "late.py", "--metric", "wrong"


def bold(table):
    return [label for label, cell in averages(table).items() if cell.startswith("**")]


def fill_counts(store, correct, examples, tables="", **keys):
    """`examples` has each domain's count of two classes, and `correct` each row's right answers."""

    def result(run):
        made_up = made_up_result(run, {}, steps=[12])
        own = correct[run.algorithm.label]
        own = own(run) if callable(own) else own
        by_sum = [
            np.array([[each.get(domain, (5, 5))] for domain, _ in made_up.splits], dtype=float)
            for each in (examples, own)
        ]
        return dataclasses.replace(made_up, sums={"examples": by_sum[0], "correct": by_sum[1]})

    plan = plan_of(variants(correct) + tables, algorithms=list(correct), **keys)
    return fill_with(store, plan, result)


def test_bold_is_the_best_mean_and_its_ties_in_either_direction(store, dgbench):
    good, tied = [70, 80, 90], [80, 90, 70]
    fill_scores(store, SCORES | {"Good": good, "Tied": tied, "Close": [70, 80, 89.99]})
    Path("late.py").write_text(ERROR)
    assert bold(dgbench("table", "toy").stdout) == ["Good", "Tied"]
    assert bold(dgbench("table", "toy", *WRONG).stdout) == ["Good", "Tied"]
    assert bold(dgbench("table", "toy", "--trials", 1).stdout) == ["Tied"]
    assert dgbench("table", "toy", "--format", "latex").stdout.count(r"\textbf") == 2
    assert dgbench("table", "toy", "--format", "html").stdout.count("<strong>") == 2
    assert "Noisy" in bold(dg.read_sweep("toy", store.root).table(bold="unbeaten"))
    alone = dgbench("table", "toy", "--trials", 1, "--algorithm", "ERM").stdout
    assert (bold(alone), "The best is among them: Tied, 80.0." in alone) == ([], True)


def test_an_outdated_or_incomplete_row_is_never_the_best(store):
    plan = fill_scores(store, SCORES | {"Holed": [99, None, 99]})
    [scores] = read_score_sets(plan, store, Query())
    [table] = leaderboards([dataclasses.replace(scores, outdated=frozenset({"Good"}))])
    assert [table.body[row][0] for row, _ in table.bold] == ["Noisy"]


@pytest.mark.parametrize(
    "flags", ["--bold best --per-class", "--bold best --format csv", "--per-domain --by lr"]
)
def test_flags_that_would_do_nothing_are_refused(store, dgbench, flags):
    fill_scores(store, {"ERM": [1]}, trials=1)
    error = dgbench("table", "toy", *flags.split(), exits=2).stderr
    assert f"{flags.split()[0]} cannot be combined" in error


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 9), min_size=2, max_size=4).filter(lambda n: min(n[:2])))
def test_constant_scores_are_the_best_that_scikit_learn_gives_any_class(counts):
    y = np.repeat(range(len(counts)), counts)
    present, logits = np.unique(y), torch.eye(len(counts))[y]  # the model must not matter
    sums = dict(zip(("examples", "correct", "predicted"), class_sums(logits, y), strict=False))
    sums |= histogram_sums(logits, y) | subgroup_sums(logits, y, np.arange(len(y)) % 2, 2)
    sums = {name: values[None].astype(float) for name, values in sums.items()}
    answers, flat = [np.full_like(y, each) for each in present], np.zeros(len(y))
    positives = present[1:] if len(counts) == 2 else present
    expected = {
        "accuracy": max(metrics.accuracy_score(y, each) for each in answers),
        "balanced-accuracy": 1 / len(present),
        "f1": max(metrics.f1_score(y, each, average="macro") for each in answers),
        "worst-class": 0,
        "worst-group": 0,
        "auroc": 0.5,
        "auprc": np.mean([metrics.average_precision_score(y == k, flat) for k in positives]),
        "auroc-error": None,
        "ece": None,
    }
    registry = Registry()
    found = {name: registry.load("metric", name)().constant_score(sums) for name in expected}
    assert found == pytest.approx(expected)


def test_a_row_that_is_no_better_than_a_constant_answer_is_marked(store, dgbench):
    # Answering each target's commonest class gives 70% and 60%. South has one class, so it is
    # left out. In balanced accuracy Worse has 55.4%, which beats the constant 50%.
    correct = {
        "ERM": {"north": (70, 1), "east": (0, 60), "south": (0, 0)},
        "Same": {"north": (70, 0), "east": (0, 60), "south": (9, 0)},
        "Worse": {"north": (35, 15), "east": (24, 37), "south": (9, 0)},
    }
    examples = {"north": (70, 30), "east": (40, 60), "south": (9, 0)}
    fill_counts(store, correct, examples, targets=list(examples))
    table = dgbench("table", "toy").stdout
    assert list(averages(table)) == ["ERM", "Same§", "Worse§"]
    assert "each target that has several classes, which averages 65.0%: Same, Worse." in table
    balanced = dgbench("table", "toy", "--metric", "balanced-accuracy").stdout
    assert list(averages(balanced)) == ["ERM", "Same§", "Worse"]
    north = dgbench("table", "toy", "--target", "north", "--across", "algorithms").stdout
    assert cells(north)[1] == ["Blobs, north", "71.0", "§ 70.0", "§ 50.0"]
    assert [line["algorithm"] for line in lines_of(dgbench)][-1] == "Worse"
    Path("late.py").write_text(ERROR)
    assert "§" not in dgbench("table", "toy", *WRONG).stdout  # its constant is unknown
    Path("late.py").write_text(ERROR + "\n    def constant_score(self, sums): return 0.35")
    assert list(averages(dgbench("table", "toy", *WRONG).stdout)) == ["ERM", "Same§", "Worse§"]
    compile_latex(dgbench("table", "toy", "--format", "latex", "--standalone").stdout)


def test_a_summary_marks_the_datasets_on_which_a_row_is_constant(store, dgbench):
    def on_other(run):
        return {"north": (70, 0 if run.dataset.label == "Other" else 10)}

    correct = {"ERM": on_other, "Dull": {"north": (60, 0)}}
    fill_counts(store, correct, {"north": (70, 30)}, OTHER, datasets=["Blobs", "Other"])
    rows = cells(dgbench("table", "toy", "--show", "summary").stdout)[1:]
    assert [row[:3] for row in rows] == [["ERM", "80.0", "§ 70.0"], ["Dull§", "§ 60.0", "§ 60.0"]]
    dgbench("report", "toy", "--out", "out", "--plot", "none")
    verdict = Path("out/report.md").read_text().partition("### Blobs")[0]
    assert "(on Other) § No better than the best constant answer for each target," in verdict


UNEVEN = {"north": (5, 5), "east": (45, 45), "south": (10, 10), "west": (10, 10)}
RIGHT = {"ERM": {"north": (5, 5), "east": (27, 27), "south": (9, 9), "west": (6, 6)}}


def test_domains_held_out_together_are_pooled_unless_asked(store, dgbench):
    fill_counts(store, RIGHT, UNEVEN, targets=[["north", "east"], "south"])
    assert cells(dgbench("table", "toy").stdout)[1] == ["ERM", "64.0", "90.0", "77.0"]
    apart = [
        ["Algorithm", "north", "east", "south", "Avg"],
        ["ERM", "100.0", "60.0", "90.0", "83.3"],
    ]
    assert cells(dgbench("table", "toy", "--per-domain").stdout) == apart
    assert cells(dg.read_sweep("toy", store.root).table(per_domain=True)) == apart
    values = {line["target"]: float(line["value"]) for line in lines_of(dgbench, "--per-domain")}
    assert values == {"north": 1, "east": 0.6, "south": 0.9}
    dgbench("report", "toy", "--out", "out", "--plot", "none")
    assert apart[1] in cells(Path("out/report.md").read_text())


def test_a_domain_in_two_targets_gets_two_columns(store, dgbench):
    fill_counts(store, RIGHT, UNEVEN, targets=[["north", "east"], "north"])
    header = cells(dgbench("table", "toy", "--per-domain").stdout)[0]
    assert header[1:-1] == ["north in north+east", "east", "north"]


def test_domains_that_are_drawn_for_each_trial_are_averaged(store, dgbench):
    fill_counts(store, RIGHT, UNEVEN, datasets=["Drawn"], targets=None, trials=2)
    values = [float(line["value"]) for line in lines_of(dgbench, "--per-domain")]
    assert values == pytest.approx([(1 + 0.6) / 2, (0.6 + 0.9) / 2])


def test_tables_and_reports_lead_with_the_select_metric_and_data_do_not(store, dgbench):
    keys = {"select_metric": "balanced-accuracy"}
    fill_counts(store, {"ERM": {"north": (80, 5)}}, {"north": (80, 20)}, **keys)
    sweep = dg.read_sweep("toy", store.root)
    for table in dgbench("table", "toy").stdout, sweep.table():
        assert cells(table)[1][1] == "62.5"
    assert cells(dg.read_sweep("toy", store.root, metric="accuracy").table())[1][1] == "85.0"
    assert cells(dgbench("table", "toy", "--classes", "cat,dog").stdout)[1][1] == "85.0"
    assert [line["value"] for line in lines_of(dgbench)] == ["0.85"]
    assert sweep.scores["value"].tolist() == [0.85]
    assert sweep.table("csv").endswith(",accuracy,0,0.85\n")
    report = sweep.report("out", plot="none").with_name("report.md").read_text()
    assert "ERM has a mean of 62.5%." in report


def test_a_report_folds_the_routine_notes_away_and_repeats_its_flags(store, dgbench):
    fill_scores(store, SCORES)
    dgbench("report", "toy", "--out", "out", "--plot", "none", "--bold", "unbeaten")
    before, _, after = Path("out/report.md").read_text().partition("The method and the settings")
    assert ("Bonferroni" in before, "Bonferroni" in after) == (False, True)
    assert "--bold unbeaten" in after
    table = Path("out/tables.md").read_text()
    assert table == dgbench("table", "toy", "--bold", "unbeaten").stdout
    assert "Training:" not in table + Path("out/tables.tex").read_text()


def test_a_table_and_a_report_name_a_crashed_run(store, dgbench):
    scores = {"ERM": [70, 71, 69, 70, 72, 68], "Mine": [73, 72, 74, 31, 71, 75]}
    fill_scores(store, scores, trials=6)
    named = "unreliable: Mine on north has 31.0 in trial 3, against 73.0 in the rest."
    table = dgbench("table", "toy").stdout
    assert named in table
    assert marked_cells(table)[2][1] == "66.0 ± 7.0"  # it still counts
    assert "Far from" not in dgbench("table", "toy", "--trials", 3).stdout
    dgbench("report", "toy", "--out", "out", "--plot", "none")
    assert named in Path("out/report.md").read_text().partition("|")[0]


def test_two_crashes_do_not_hide_each_other_and_equal_counts_raise_no_alarm():
    [table] = stray_simulation.scores((5, 4, 6), "normal", 1)
    table[2, 1, [0, 4]] -= 30
    assert np.argwhere(stray_runs.find(table, 100)).tolist() == [[2, 1, 0], [2, 1, 4]]
    perfect = np.full((5, 4, 6), 100.0)
    perfect[0, 0, 0] = 99
    assert not stray_runs.find(perfect, 100).any()


@pytest.mark.parametrize("shape", [(14, 4, 3), (14, 4, 6)])
def test_strays_are_seldom_false_and_deep_crashes_are_named(shape):
    assert stray_simulation.false_alarms(shape, "normal", 100) <= 0.01
    assert stray_simulation.false_alarms(shape, "unequal", 100) <= 0.04
    assert stray_simulation.crashes_named(shape, 30, 100) >= 0.85
