"""Declared comparisons in tables and reports, on made-up results."""

import io
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dgbench as dg
from dgbench.launch.declarations import with_dates
from dgbench.launch.prepare import prepare
from dgbench.planning.plan import Declared
from dgbench.store import Store
from tests.helpers import TOYS, compile_latex, made_up_result, plan_of
from tests.significance.test_draws import RIGGED

KEYS = {
    "algorithms": ["ERM", "Mixup", "CORAL", "VREx"],
    "compare": [["Mixup", "ERM"]],
    "datasets": ["Fixed"],
    "targets": ["a", "b"],
    "draws": "per-target",
    "plugins": [str(RIGGED), str(TOYS)],
    "trials": 3,
}
#: Mixup's lead over ERM in points, by trial and target. Its mean is 4.
LEAD = np.array([[1, 4], [2, 6], [3, 8], [2, 6], [1, 7], [3, 5]])


def launched(store, tables="", trials_done=6, **keys):
    """As a launch would leave the store. CORAL has Mixup's scores."""
    plan = with_dates(plan_of(tables, **KEYS | keys), store, lambda _: None)
    for run in prepare(plan, store, (), lambda _: None).runs:
        [target], trial = run.spec.held_out, run.spec.trial
        if trial < trials_done:
            lead = LEAD[trial, "ab".index(target)] * (run.algorithm.label in ("Mixup", "CORAL"))
            score = 60 + 3 * trial + lead
            with store.claims.acquire(run.id) as claim:
                claim.finish(made_up_result(run, {f"{target}/in": [score]}, steps=[2]))


def cells(text, start):
    line = next(line for line in text.splitlines() if line.startswith(f"| {start} "))
    return [cell.strip(" *") for cell in line.strip("|").split("|")]


def verdict(dgbench, *flags):
    return cells(dgbench("table", "toy", *flags).stdout, "Mixup − ERM")[1]


def test_the_verdict_comes_first_and_sets_its_own_arrow(dgbench, store):
    launched(store)
    text = dgbench("table", "toy").stdout
    low, high = stats.t.interval(0.95, 2 * 25 / 17, 4, math.sqrt(5 / 3) / 2)
    assert cells(text, "Mixup − ERM")[1:4] == [
        "Mixup is better",
        "+4.0",
        f"+{low:.1f} to +{high:.1f}",
    ]
    assert text.index("Mixup is better") < text.index("| Algorithm")
    assert "before the results existed" in text
    assert cells(text.split("| Algorithm")[1], "Mixup")[-1].startswith("↑")
    assert "↑" not in cells(text, "CORAL")[-1]


def test_the_report_and_the_data_agree_with_it(dgbench, store):
    launched(store)
    dgbench("report", "toy", "--out", "out", "--plot", "differences")
    report = Path("out/report.md").read_text()
    assert (
        report.split("## Verdict")[1].strip().startswith("- Declared in advance: Mixup is better")
    )
    assert "Nothing else is shown to be better than ERM" in report
    compile_latex(Path("out/tables.tex").read_text())
    text = dgbench("table", "toy", "--show", "declared", "--format", "csv").stdout
    assert text == Path("out/declared.csv").read_text()
    [line] = pd.read_csv(io.StringIO(text)).itertuples()
    welch = stats.ttest_ind(LEAD[:3, 0], -LEAD[:3, 1], equal_var=False).pvalue
    assert (line.verdict, line.difference, line.p) == (
        "better",
        pytest.approx(0.04),
        pytest.approx(welch),
    )
    assert dg.read_sweep("toy").declared.p.item() == pytest.approx(welch)
    assert pd.read_csv("out/differences.csv").p[0] == pytest.approx(welch)


def test_shared_draws_get_no_strata(dgbench, store):
    launched(store, draws="shared")
    together = stats.ttest_1samp(LEAD[:3].mean(axis=1), 0).pvalue
    assert dg.read_sweep("toy").declared.p.item() == pytest.approx(together)


@pytest.mark.parametrize(
    "flags",
    [
        ["--target", "b"],
        ["--metric", "balanced-accuracy"],
        ["--rule", "oracle"],
        ["--show", "cost"],
    ],
)
def test_another_question_is_exploratory(dgbench, store, flags):
    launched(store)
    text = dgbench("table", "toy", *flags).stdout
    assert "Mixup − ERM" not in text
    assert "↑" not in text


def test_with_several_datasets_it_is_about_their_mean(dgbench, store):
    launched(store, "[dataset.Other]\nkind = 'Fixed'\nseed = 1", datasets=["Fixed", "Other"])
    *datasets, summary = dgbench("table", "toy").stdout.split("| Algorithm")[1:]
    assert ["↑" in cells(each, "Mixup")[-1] for each in datasets] == [False, False]
    assert cells(summary, "Mixup")[3].startswith("↑")
    low, _ = stats.t.interval(0.95, 2 * 100 / 34, 0.04, math.sqrt(10 / 3) / 400)
    assert dg.read_sweep("toy").declared.low.item() == pytest.approx(low)


def test_a_comparison_declared_after_its_results_is_labelled(dgbench, store):
    launched(store, compare=None)
    assert "declares no comparison" in dgbench("table", "toy", "--show", "declared", exits=2).stderr
    launched(store, name="toy")
    assert verdict(dgbench) == "Mixup is better (DECLARED LATE)"
    assert "declared after results of 3 trials" in dgbench("sweep", "plan", "toy.toml").stderr


def test_a_stored_baseline_or_a_new_row_or_name_does_not_make_it_late(dgbench, store):
    launched(store, algorithms=["ERM"], compare=None)
    launched(store, algorithms=["ERM", "Mixup"], name="first")
    launched(store)
    assert verdict(dgbench) == "Mixup is better"


def test_adding_trials_after_seeing_results_is_labelled(dgbench, store):
    launched(store)
    first = dg.read_sweep("toy").declared
    for _ in range(2):
        launched(store, trials=4)
        assert verdict(dgbench) == "Mixup is better (RESIZED)"
    assert dg.read_sweep("toy").declared.resized_after.item() == 3
    launched(store)
    pd.testing.assert_frame_equal(dg.read_sweep("toy").declared, first)


@pytest.mark.parametrize("compare", [[["E", "ERM"]], None])
def test_other_candidates_do_not_hide_that_a_refined_row_was_seen(store, compare):
    tables = "[algorithm.E]\nbase = 'ERM'\nrefine = 'ensemble'"
    launched(store, tables, 2, algorithms=["ERM", "E"], compare=compare, candidates=2)
    for candidates in (1, 3):
        keys = {"algorithms": ["ERM", "E"], "compare": [["E", "ERM"]], "candidates": candidates}
        [now] = with_dates(plan_of(tables, **KEYS | keys), store, lambda _: None).declared
        assert (now.resized_after, now.trials_seen) == ((2, 0) if compare else (0, 2))


def test_dropping_a_comparison_after_its_results_does_not_help_the_others(store):
    launched(store, compare=[["Mixup", "ERM"], ["VREx", "ERM"]])
    before = dg.read_sweep("toy").declared.p[0]
    launched(store)
    assert dg.read_sweep("toy").declared.p.item() == before


def test_nothing_is_decided_between_looks(dgbench, store):
    launched(store, trials=6, trials_done=5)
    assert verdict(dgbench) == verdict(dgbench, "--trials", "5") == "Untested"
    assert (
        "↑"
        not in cells(
            dgbench("table", "toy", "--trials", "5").stdout.split("| Algorithm")[1], "Mixup"
        )[-1]
    )
    pairs = [["Mixup", "ERM"], ["VREx", "ERM"]]
    launched(store, compare=pairs, trials=6, looks=[3], trials_done=5)
    assert verdict(dgbench).startswith("Undecided")
    dgbench("report", "toy", "--trials", "5", "--out", "out", "--plot", "differences")


def test_a_pack_keeps_the_declaration(dgbench, store):
    launched(store)
    dgbench("store", "pack", "toy", "--out", "toy.zip")
    dgbench("store", "merge", "toy.zip", "--store", "theirs")
    pd.testing.assert_frame_equal(
        dg.read_sweep("toy", "theirs").declared, dg.read_sweep("toy").declared
    )


def test_a_merged_declaration_is_not_late_when_the_sweep_is_launched_there(dgbench, store):
    launched(store)
    dgbench("store", "pack", "toy", "--out", "toy.zip")
    dgbench("store", "merge", "toy.zip", "--store", "theirs")
    launched(Store(Path("theirs").resolve()), name="toy")
    assert verdict(dgbench, "--store", "theirs") == "Mixup is better"


def test_a_declaration_cannot_name_a_file_outside_the_store():
    with pytest.raises(ValueError, match="question"):
        Declared(rows=("A", "B"), question="../plan")


@pytest.mark.parametrize("kind", ["scores", "differences"])
def test_a_late_arrow_is_labelled_where_the_verdict_is_not_shown(dgbench, store, kind):
    launched(store, compare=None)
    launched(store)
    text = dgbench("table", "toy", "--show", kind).stdout
    assert "↑" in "".join(cells(text, "Mixup"))
    assert "Mixup against ERM (DECLARED LATE)" in text


def test_the_verdict_alone_is_never_about_a_part_and_names_what_is_unfair(dgbench, store):
    launched(store, "[hparams.Mixup]\nlr = [0.1, 0.2]", select="across-trials")
    alone = "table", "toy", "--show", "declared"
    assert "about the whole sweep" in dgbench(*alone, "--target", "b", exits=2).stderr
    text = dgbench(*alone).stdout
    assert "Mixup and ERM tried unequal numbers of settings" in text
    assert "The trials share one search" in text


def test_an_early_look_does_not_inflate_the_trials_that_a_difference_takes(dgbench, store):
    def trials_for_a_point(*flags):
        return cells(dgbench("table", "toy", *flags).stdout, "Mixup − ERM")[6]

    launched(store)
    without_looks = trials_for_a_point()
    launched(store, trials=6, looks=[3], trials_done=3)
    assert trials_for_a_point("--trials", "3") == without_looks


def test_planning_says_that_other_draws_reuse_no_run(dgbench, store):
    launched(store, draws="shared")
    assert "other `draws`" not in dgbench("sweep", "plan", "toy.toml").stderr
    again = dgbench("sweep", "plan", "toy.toml", "--set", "draws=per-target")
    assert "none of the runs that it has so far" in again.stderr


def test_a_later_sweeps_verdict_sets_the_arrow_only_on_its_own_targets(dgbench, store):
    def arrows(*arguments):
        table = dgbench("table", *arguments).stdout.split("| Algorithm")[1]
        return [row for row in ("Mixup", "CORAL") if "↑" in cells(table, row)[-1]]

    launched(store, "[algorithm.Base]\nbase = 'ERM'", name="old", algorithms=["Base"], compare=None)
    launched(store)
    assert arrows("old", "toy", "--baseline", "Base") == ["Mixup"]
    launched(store, name="part", targets=["b"], compare=[["CORAL", "ERM"]])
    text = dgbench("table", "toy", "part").stdout
    assert "another 5%: Mixup against ERM." in text


def test_a_joint_table_keeps_it_and_pairs_only_equal_draws(dgbench, store):
    launched(store, name="own", algorithms=["GroupDRO"], compare=None)
    launched(store, name="shared", algorithms=["IRM"], compare=None, draws="shared")
    launched(store)
    text = dgbench("table", "toy", "own", "shared").stdout
    assert cells(text, "Mixup − ERM")[1] == "Mixup is better"
    assert "From own, in trials paired" in text
    assert "The rows of shared are not tested" in text
    assert "other draws" in text
