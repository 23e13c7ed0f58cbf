"""What `dgbench table` marks, and what it says of its marks."""

import csv
import io
from pathlib import Path

import pytest
from scipy import stats

from dgbench.report.layout import Units
from tests.helpers import made_up_result, plan_of
from tests.report.made_up import OTHER, fill_lifelike, fill_scores
from tests.report.test_breakdowns import fill_with
from tests.report.test_tables import cells, marked_cells

# Against ERM, t is 34.6 for Good, 0.2 for Noisy and −69.3 for Bad; it takes 9.3.
SCORES = {"ERM": [50, 60, 70], "Good": [69, 80, 91], "Noisy": [70, 40, 80], "Bad": [11, 20, 29]}
ERROR = (
    "import dgbench as dg\nclass Wrong(dg.Metric):\n    higher_is_better = False\n"
    "    def compute(self, sums): return 1 - sums['correct'].sum(axis=-1) / 100"
)


def averages(table):
    return {row[0]: row[-1] for row in marked_cells(table)[1:]}


def test_marks_and_bold(store, dgbench):
    fill_scores(store, SCORES)
    assert averages(dgbench("table", "toy").stdout)["Noisy"] == "63.3 ± 12.0"
    assert averages(dgbench("table", "toy", "--bold", "unbeaten").stdout) == {
        "ERM": "60.0 ± 5.8",
        "Good": "**↑ 80.0 ± 6.4**",
        "Noisy": "**63.3 ± 12.0**",
        "Bad": "↓ 20.0 ± 5.2",
    }


def test_where_lower_is_better_the_arrow_follows_the_number(store, dgbench):
    fill_scores(store, SCORES)
    Path("late.py").write_text(ERROR)
    table = dgbench("table", "toy", "--plugin", "late.py", "--metric", "wrong", "--order", "score")
    assert list(averages(table.stdout).items())[::3] == [
        ("Good", "**↓ 20.0 ± 6.4**"),
        ("Bad", "↑ 80.0 ± 5.2"),
    ]
    assert "↑ worse, ↓ better than ERM" in table.stdout


def test_targets_are_not_taken_for_repeats(store, dgbench):
    # Twelve gains of 1 to 3 would give t = 8.1. Three trials give 3.5, and it takes 4.3.
    fill_scores(store, {"ERM": [50, 50, 50], "Mine": [51, 52, 53]}, targets=None)
    assert averages(dgbench("table", "toy").stdout)["Mine"] == "**52.0 ± 0.6**"


def test_hiding_rows_makes_no_claim_easier(store, dgbench):
    # Alone with ERM, Slight's t of 5.2 would be marked, and it would be the best.
    fill_scores(store, SCORES | {"Slight": [52, 63, 74]})
    whole = averages(dgbench("table", "toy").stdout)
    table = dgbench(
        *["table", "toy", "--algorithm", "Slight", "--algorithm", "Bad", "--notes", "all"]
    ).stdout
    assert averages(table) == {label: whole[label] for label in ("Bad", "Slight")}
    assert "↑" not in whole["Slight"]
    assert "all pairs of 5 algorithms" in table
    assert "comparison: ERM, Good, Noisy. The best is among them: Good, 80.0." in table


def test_leaving_out_targets_or_datasets_is_said(store, dgbench):
    third = OTHER.replace("Other", "Third").replace("west", "south")
    keys = {"datasets": ["Blobs", "Other", "Third"], "targets": ["north", "east"]}
    fill_scores(store, SCORES, OTHER + third, **keys)
    assert "leaves out" not in dgbench("table", "toy").stdout
    assert "sweep's targets: east." in dgbench("table", "toy", "--target", "north").stdout
    two = dgbench("table", "toy", "--dataset", "Blobs", "--dataset", "Other").stdout
    assert two.count("sweep's datasets: Third.") == 1


@pytest.mark.parametrize("trials", [1, 2])
def test_too_few_trials_are_said_and_nothing_is_claimed(store, dgbench, trials):
    fill_scores(store, SCORES, trials=trials)
    table = dgbench("table", "toy", "--show", "scores", "--show", "differences").stdout
    assert table.count("Too few trials") == 2
    assert not set(table) & set("↑↓")
    assert "*" not in dgbench("table", "toy", "--bold", "unbeaten").stdout


def test_a_hole_in_the_baseline(store, dgbench):
    fill_scores(store, SCORES | {"ERM": [50, None, 70]})
    table = dgbench("table", "toy", "--show", "scores", "--show", "differences").stdout
    assert "lack of some scores: ERM. So nothing is marked against ERM." in table
    assert "Runs finished: 11 of 12." in table
    assert not set(table) & set("↑↓")
    assert cells(table)[-1] == ["Bad", *"–" * 5]


def test_without_erm_the_baseline_is_asked_for(store, dgbench):
    fill_scores(store, {label: SCORES[label] for label in ("Good", "Bad")})
    table = dgbench("table", "toy").stdout
    assert averages(table) == {"Good": "**80.0 ± 6.4**", "Bad": "20.0 ± 5.2"}
    assert "There is no ERM" in table
    assert "--baseline" in dgbench("table", "toy", "--show", "differences", exits=2).stderr
    assert "↑ 80.0" in dgbench("table", "toy", "--baseline", "bad").stdout


def test_differences_that_never_vary_are_named(store, dgbench):
    fill_scores(store, {"ERM": [50, 60, 70], "Same": [50, 60, 70], "Above": [51, 61, 71]})
    table = dgbench("table", "toy", "--show", "differences").stdout
    assert cells(table)[2] == ["Above", "+1.0", "unbounded", "0.625", "–", "–"]
    assert "Equal to ERM in every trial: Same." in table
    assert "sign test: Above." in table


def test_the_differences_as_a_table_and_unrounded(store, dgbench):
    fill_scores(store, SCORES)
    test = stats.ttest_rel(SCORES["Good"], SCORES["ERM"])
    low, high = test.confidence_interval(1 - 0.04 / 3)
    table = dgbench("table", "toy", "--show", "differences", "--detect", 50).stdout
    header, good, *_ = marked_cells(table)
    assert good[:4] == ["Good", "↑ +20.0", f"+{low:.1f} to +{high:.1f}", "0.003"]
    assert (header[-1], good[-1]) == ("Trials for 50.0 points", "3")
    text = dgbench("table", "toy", "--show", "differences", "--format", "csv").stdout
    good, _, bad = csv.DictReader(io.StringIO(text))
    figures = [float(good[name]) for name in ("difference", "low", "high", "p")]
    assert figures == pytest.approx([0.2, low / 100, high / 100, test.pvalue * 3 / 0.8])
    assert float(bad["difference"]) == pytest.approx(-0.4)


def test_an_end_of_an_interval_is_never_rounded_to_zero():
    spelt = [Units(percent=True).signed(value) for value in (0.0123, 0.0003, -0.00004, 0)]
    assert spelt == ["+1.2", "+0.03", "-0.004", "0.0"]
    assert Units(percent=True).signed(0.3 - 0.1 - 0.2) == "0.0"


def two_datasets(store, lost=None):
    """Mine gains 10 + trial on Blobs. On Other it loses 4 on north, in the first trial alone."""

    def erm(run):
        return {"north": 40, "east": 60}[run.spec.held_out[0]] + 20 * (run.dataset.label == "Other")

    def mine(run):
        if run.dataset.label == "Blobs":
            return erm(run) + 10 + run.spec.trial
        if run.spec.trial == lost:
            return None
        return erm(run) - 4 * (run.spec.trial == 0 and run.spec.held_out == ("north",))

    keys = {"datasets": ["Blobs", "Other"], "targets": ["north", "east"]}
    fill_scores(store, {"ERM": erm, "Mine": mine}, OTHER, **keys)


def test_the_summary_is_worked_out_by_hand(store, dgbench):
    # Mine's trials average 64, 65.5 and 66. Its worst targets have 51 and 58.67. It wins three
    # trials, ties two and loses one.
    two_datasets(store)
    table = dgbench("table", "toy", "--show", "summary").stdout
    assert marked_cells(table) == [
        ["Algorithm", "Blobs", "Other", "Avg", "Worst", "Rank", "P(better)"],
        ["ERM", "50.0 ± 0.0", "70.0 ± 0.0", "60.0 ± 0.0", "50.0", "1.5", ""],
        ["Mine", "61.0 ± 0.6", "69.3 ± 0.7", "**↑ 65.2 ± 0.6**", "54.8", "1.5", "0.67"],
    ]
    assert "Runs finished: 24 of 24." in dgbench("table", "toy", "--notes", "all").stdout
    assert dgbench("table", "toy").stdout.endswith(table)


def test_the_summary_never_averages_a_partial_set(store, dgbench):
    two_datasets(store, lost=1)
    table = dgbench("table", "toy", "--show", "summary").stdout
    assert cells(table)[2] == ["Mine", "61.0 ± 0.6", *"–" * 5]
    assert "(on Other) Mine has 2 missing runs" in table


@pytest.mark.parametrize(
    ("flags", "labels"),
    [
        ("--order score", "Good Noisy ERM Bad"),
        ("--order name", "Bad ERM Good Noisy"),
        ("--algorithm bad --algorithm erm", "ERM Bad"),
        ("--algorithm bad --algorithm erm --order given", "Bad ERM"),
    ],
)
def test_rows_can_be_ordered_and_keep_their_marks(store, dgbench, flags, labels):
    fill_scores(store, SCORES)
    found = averages(dgbench("table", "toy", *flags.split()).stdout)
    assert list(found) == labels.split()
    assert found.items() <= averages(dgbench("table", "toy").stdout).items()


def test_ones_own_caption_cannot_hide_an_oracle(store, dgbench):
    fill_scores(store, SCORES)
    table = dgbench("table", "toy", "--rule", "oracle", "--caption", "Ours", "--digits", 2).stdout
    assert table.startswith("Ours\n")
    assert "ORACLE" in table
    assert cells(table)[1][1] == "60.00 ± 5.77"


def test_only_a_departure_from_the_usual_protocol_is_said(store, dgbench):
    fill_scores(store, {"ERM": [1, 2, 3]}, candidates=20)
    assert "usual protocol" not in dgbench("table", "toy", "--notes", "all").stdout
    assert "is 19 by 3" in dgbench("table", "toy", "--notes", "all", "--candidates", 19).stdout


def test_the_chosen_hyperparameters_and_steps(store, dgbench):
    def result(run):
        is_best = run.spec.hparams["lr"] == [0.5, 0.1][run.spec.trial]
        correct = {"west/out": [1, 9 * is_best, 2], "north/in": [10, 20 + run.spec.trial, 30]}
        return made_up_result(run, correct)

    fill_with(store, plan_of("[hparams]\nlr = [0.1, 0.5]", trials=2), result)
    table = dgbench("table", "toy", "--show", "choices").stdout
    assert cells(table)[1:] == [
        ["ERM", "north", "0", "0", "8", "20.0", "lr = 0.5"],
        ["ERM", "north", "1", "0", "8", "21.0", "lr = 0.1"],
    ]
    assert "In every run: batch_size = 8" in table


def test_the_cost(store, dgbench):
    # A run takes 20 s + its trial, and 6 s more for Mine.
    fill_lifelike(store, ["ERM", "Mine"])
    assert cells(dgbench("table", "toy", "--show", "cost").stdout)[1:] == [
        ["ERM", "6", "21.0 s", "1.00", "2.1 min"],
        ["Mine", "6", "27.0 s", "1.29", "2.7 min"],
    ]


def test_a_cost_that_was_not_recorded_is_a_hole(store, dgbench):
    fill_scores(store, SCORES)
    assert cells(dgbench("table", "toy", "--show", "cost").stdout)[1] == ["ERM", "3", *"–" * 3]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--baseline EMR", "Did you mean 'ERM'?"),
        ("--baseline ERM --per-class", "cannot be combined"),
        ("--show cost --format csv", "a CSV holds"),
        ("--digits 2 --format csv", "unrounded"),
        ("--standalone", "latex or html"),
        ("--format latex --label a}b", "letters"),
        ("--order given", "--algorithm"),
        ("--detect 0", "range"),
        ("--detect nan", "finite"),
        ("--show differences --algorithm ERM", "besides the baseline"),
    ],
)
def test_a_mistaken_request_is_refused(store, dgbench, flags, cause):
    fill_scores(store, SCORES, trials=1)
    assert cause in dgbench("table", "toy", *flags.split(), exits=2).stderr
