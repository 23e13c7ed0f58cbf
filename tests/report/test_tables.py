import csv
import io
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from dgbench.report.scores.notes import Note
from dgbench.report.tables import formats
from dgbench.report.tables.leaderboards import Table
from dgbench.store.results import Failure
from tests.helpers import compile_latex, made_up_result, plan_of

# By algorithm and target: the score in each trial.
SCORES = {
    ("ERM", "north"): [60, 70, 80],
    ("ERM", "east"): [90, 80, 76],
    ("CORAL", "north"): [50, 50, 50],
    ("CORAL", "east"): [10, 20, 60],
}
KEYS = {"algorithms": ["ERM", "CORAL"], "targets": ["north", "east"], "trials": 3}
HOSTILE = [
    "a_b%c&d#e",
    "x|y<b>z</b>",
    "$1^{2}~\\relax",
    "[1]*`_x_`",
    "=SUM(A1)",
    "-90%",
    "Tromsø γ",
]


def fill(store, plan, skip=lambda run: False, **made_up):
    store.create()
    store.sweeps.save(plan)
    for run in plan.runs():
        if not skip(run):
            target = run.spec.held_out[0]
            score = SCORES.get((run.algorithm.label, target), [1, 2, 3])[run.spec.trial]
            keys = {"steps": [12]} | made_up
            with store.claims.acquire(run.id) as claim:
                correct = {f"{target}/in": [score] * len(keys["steps"])}
                claim.finish(made_up_result(run, correct, **keys))


def cells(markdown):
    """Without the marks."""
    return [[re.sub(r"\*\*|[↑↓] ", "", cell) for cell in row] for row in marked_cells(markdown)]


def marked_cells(markdown):
    lines = [line for line in markdown.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if "---" not in line]


def test_markdown_has_means_and_standard_errors_worked_out_by_hand(store, dgbench):
    # ERM: sd 10 and √52, over √3. Its trials average 75, 75 and 78: sd √3.
    # CORAL trails by 45, 40 and 23: sd √133, so t = 5.41 > 4.30. For planning the sd is
    # √(133 / ln 2) = 13.85, and 80% power takes 3.264 sd at 3 trials, or (2.802 sd)² + 2 trials.
    fill(store, plan_of(**KEYS))
    assert (few := dgbench("table", "toy").stdout) == (
        "Blobs: accuracy (%) on the held-out target, mean ± standard error over 3 trials. "
        "Rule: training-domain, by accuracy. Backbone: mlp; 12 steps; 1 candidate per trial.\n"
        "\n"
        "| Algorithm   |      north |        east |            Avg |\n"
        "|:------------|-----------:|------------:|---------------:|\n"
        "| ERM         | 70.0 ± 5.8 |  82.0 ± 4.2 | **76.0 ± 1.0** |\n"
        "| CORAL       | 50.0 ± 0.0 | 30.0 ± 15.3 |   ↓ 40.0 ± 7.6 |\n"
        "\n"
        "- Bold: the best Avg. ↑ better, ↓ worse than ERM (paired t-tests, 5% for the whole "
        "table).\n"
        "- The smallest difference from ERM that this sweep would detect, 80% of the time, is "
        "about 45.2 points. Detecting 1.0 points takes about 1,508 trials.\n"
    )
    assert dgbench("table", "toy", "--notes", "all").stdout == few + (
        "- Paired t-tests on the averages of 3 trials: if trials differ by roughly normal "
        "noise, the chance of any false claim here is at most 5%.\n"
        '- Data: sizes = [60, 45, 50, 80], scramble = "". '
        "Backbone: width = 256, hidden_layers = 2, dropout = 0.0. "
        "Training: per-domain batches, adam, evaluated every 4 steps.\n"
        "- Runs finished: 12 of 12.\n"
        "- The usual protocol is 20 candidates by 3 trials; this is 1 by 3.\n"
    )


def test_latex_is_booktabs_with_the_same_figures(store, dgbench):
    fill(store, plan_of(**KEYS))
    lines = [
        " ".join(x.split()) for x in dgbench("table", "toy", "--format", "latex").stdout.split("\n")
    ]
    assert lines[4:12] == [
        r"\begin{tabular}{lrrr}",
        r"\toprule",
        r"Algorithm & north & east & Avg \\",
        r"\midrule",
        r"ERM & 70.0 $\pm$ 5.8 & 82.0 $\pm$ 4.2 & \textbf{76.0 $\pm$ 1.0} \\",
        r"CORAL & 50.0 $\pm$ 0.0 & 30.0 $\pm$ 15.3 & $\downarrow$ 40.0 $\pm$ 7.6 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_csv_has_a_line_for_each_trial_of_each_rule(store, dgbench):
    fill(store, plan_of(**KEYS, rules=["training-domain", "oracle"]))
    header, *lines = dgbench("table", "toy", "--format", "csv").stdout.splitlines()
    assert header == "dataset,target,algorithm,rule,metric,trial,value"
    assert set(lines) == {
        f"Blobs,{target},{algorithm},{rule},accuracy,{trial},{score / 100}"
        for (algorithm, target), scores in SCORES.items()
        for trial, score in enumerate(scores)
        for rule in ("training-domain", "oracle")
    }
    assert len(lines) == 24


def test_one_trial_has_no_error_bar(store, dgbench):
    fill(store, plan_of(**KEYS | {"trials": 1}))
    table = dgbench("table", "toy").stdout
    assert cells(table)[1] == ["ERM", "60.0", "90.0", "75.0"]
    assert "±" not in table


@pytest.mark.parametrize("output_format", ["markdown", "latex"])
def test_an_oracle_is_marked_and_needs_no_new_runs(store, dgbench, output_format):
    fill(store, plan_of(**KEYS))
    assert "ORACLE" not in dgbench("table", "toy", "--format", output_format).stdout
    table = dgbench("table", "toy", "--format", output_format, "--rule", "Oracle").stdout
    assert "ORACLE" in table
    assert "76.0" in table


def test_an_oracle_is_refused_where_the_whole_target_is_scored(store, dgbench):
    fill(store, plan_of(score_target="whole"))
    assert "very examples" in dgbench("table", "toy", "--rule", "oracle", exits=2).stderr


@pytest.mark.parametrize("gap", ["missing", "failed", "damaged", "unreadable"])
def test_a_hole_empties_its_cell_and_the_average_and_says_how_to_fill_it(store, dgbench, gap):
    plan = plan_of(**KEYS, overrides=["steps=12"])
    lost = list(plan.runs())[4]
    fill(store, plan, skip=lambda run: run.id == lost.id and gap != "damaged")
    if gap == "failed":
        with store.claims.acquire(lost.id) as claim:
            claim.fail(Failure(error="no", traceback="", provenance={}))
    if gap == "damaged":
        store.runs.path(lost.id, "done").write_text("{")
    if gap == "unreadable":
        store.runs.path(lost.id, "done").mkdir(parents=True)
    table = dgbench("table", "toy").stdout
    assert cells(table)[1:] == [
        ["ERM", "–", "82.0 ± 4.2", "–"],
        ["CORAL", "50.0 ± 0.0", "30.0 ± 15.3", "40.0 ± 7.6"],
    ]
    as_csv = dgbench("table", "toy", "--format", "csv")
    assert len(as_csv.stdout.splitlines()) == 1 + 11
    for said in (table, as_csv.stderr):
        assert f"ERM has 1 {gap} run: ERM on Blobs without north, trial 1, candidate 0" in said
        assert lost.id in said
        assert "dgbench sweep launch toy.toml --set steps=12" in said


def test_a_rule_whose_runs_were_never_planned_gives_the_command_that_adds_them(store, dgbench):
    fill(store, plan_of())
    table = dgbench("table", "toy", "--rule", "leave-one-domain-out").stdout
    assert "ERM has 3 missing runs" in table
    override = re.search(r"--set '(.*)'`", table)[1]
    planned = dgbench.json("sweep", "plan", "toy.toml", "--set", override)
    assert sorted(run["id"] for run in planned if run["state"] == "pending") == sorted(
        re.findall(r"\[(\w{20})\]", table)
    )


def test_divergence_is_counted(store, dgbench):
    fill(store, plan_of(trials=2), steps=[], state="diverged")
    table = dgbench("table", "toy").stdout
    assert cells(table)[1] == ["ERM", "–", "–"]
    assert "still compete: ERM 2." in table
    assert "No score for ERM on north" in table


def test_unequal_budgets_are_said(store, dgbench):
    fill(store, plan_of("[hparams.CORAL]\nmmd_gamma = [1, 2, 3]", **KEYS, candidates=2))
    assert "Distinct settings per trial: ERM 2, CORAL 6." in dgbench("table", "toy").stdout


def test_a_new_metric_applies_to_a_finished_sweep(store, dgbench):
    fill(store, plan_of(**KEYS))
    Path("late.py").write_text(
        "import dgbench as dg\nclass Right(dg.Metric):\n    percent = False\n"
        "    def compute(self, sums): return sums['correct'].sum(axis=-1)"
    )
    table = dgbench("table", "toy", "--plugin", "late.py", "--metric", "right").stdout
    assert cells(table)[1][1] == "70.000 ± 5.774"
    assert "needs the sums predicted" in dgbench("table", "toy", "--metric", "f1", exits=2).stderr


def rendered_texts(markdown):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} <= {"text", "code_inline"}
    return ["".join(child.content for child in children) for children in inline]


@given(
    st.text("ab01 .)(_*`~|<>&;#[]!\\:+-=$", min_size=1)
    .map(lambda s: " ".join(s.split()))
    .filter(bool)
)
def test_any_name_survives_markdown_as_text(name):
    table = Table(
        f"{name}: x", ["Algorithm", name], [[name, "1"]], [Note(f"{name} x", f"x {name} x")]
    )
    assert rendered_texts(formats.markdown([table])) == [
        f"{name}: x",
        *("Algorithm", name, name, "1"),
        f"{name} x x {name} x",
    ]


def fill_with_hostile_labels(store):
    tables = "".join(f"[algorithm.{json.dumps(label)}]\nbase = 'ERM'\n" for label in HOSTILE)
    fill(store, plan_of(tables, algorithms=HOSTILE, trials=2), skip=lambda run: run.spec.trial)


def test_names_stay_text_in_a_spreadsheet(store, dgbench):
    fill_with_hostile_labels(store)
    rows = csv.DictReader(io.StringIO(dgbench("table", "toy", "--format", "csv").stdout))
    assert [row["algorithm"] for row in rows] == [x.replace("=SUM", "'=SUM") for x in HOSTILE]


def test_names_stay_text_in_latex(store, dgbench):
    fill_with_hostile_labels(store)
    table = dgbench("table", "toy", "--format", "latex").stdout
    assert r"a\_b\%c\&d\#e " in table
    assert r"\$1\textasciicircum{}\{2\}\textasciitilde{}\textbackslash{}relax " in table
    assert "\n {[}1{]}{*}" in table


def test_the_latex_compiles(store, dgbench):
    fill_with_hostile_labels(store)
    table = dgbench("table", "toy", "--format", "latex").stdout
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}%s\end{document}"
    compile_latex(document % table)


def test_hyperparameters_set_at_launch_are_said(store, dgbench):
    fill(store, plan_of(overrides=["trials=2", "hparams.ERM.lr=1e-9"]))
    assert "Set at launch: hparams.ERM.lr=1e-9." in dgbench("table", "toy").stdout


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("dict(enumerate(c.main.steps))", "keys are evaluated steps: 12"),
        ("[1.0]", "should return a dict"),
        ("c.main.sums['north', 'out']", "only an oracle sees"),
        ("1 / 0", "late.py, line 3"),
    ],
)
def test_a_faulty_rule_is_named_and_gives_no_table(store, dgbench, answer, cause):
    fill(store, plan_of())
    head = "import dgbench as dg\nclass Late(dg.SelectionRule):"
    Path("late.py").write_text(f"{head}\n  def scores(self, c): return {answer}")
    message = dgbench("table", "toy", "--plugin", "late.py", "--rule", "Late", exits=2).stderr
    assert "the rule Late" in message
    assert cause in message
