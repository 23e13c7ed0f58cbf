"""Tables and reports of several sweeps: which rows are tested, and what is said of the others."""

import csv
import io
from dataclasses import replace
from pathlib import Path

import pytest
from scipy import stats

import dgbench as dg
from dgbench.planning.plan import DatasetPlan
from dgbench.report.joining.entry import Entry
from dgbench.report.joining.pairing import why_unpaired
from dgbench.selection.criteria import load_criteria
from dgbench.store import Store
from tests.helpers import ROOT, compile_latex, made_up_result, plan_of
from tests.importing import sweeps as domainbed
from tests.report.made_up import OTHER, fill_scores
from tests.report.test_breakdowns import fill_with
from tests.report.test_tables import cells, marked_cells

ERM, GOOD = {"ERM": [50, 60, 70, 80]}, {"CORAL": [69, 80, 91, 99]}
APART = "*Not paired, not tested*"


def fill(store, name, scores, tables="", **keys):
    """The labels are those of built-in algorithms."""
    return fill_scores(store, scores, tables, name=name, with_variants=False, **keys)


def averages(table):
    return {row[0]: row[-1] for row in marked_cells(table)[1:]}


def lines(dgbench, *arguments):
    text = dgbench("table", *arguments, "--format", "csv").stdout
    return list(csv.DictReader(io.StringIO(text)))


def test_paired_sweeps_give_the_table_of_one_sweep_with_all_their_rows(store, dgbench):
    noisy, targets = {"IRM": [70, 40, 80]}, ["north", "east"]
    fill(store, "a", ERM, targets=targets)
    fill(store, "b", GOOD | noisy, targets=targets[::-1])
    fill(store, "all", ERM | GOOD | noisy, targets=targets)
    for more in [(), ("--show", "differences"), ("--algorithm", "ERM"), ("--gain", "IRM", "ERM")]:
        joint, one = (dgbench("table", *names, *more).stdout for names in ("ab", ["all"]))
        assert marked_cells(joint) == marked_cells(one)
    [coral, _] = lines(dgbench, "a", "b", "--show", "differences")
    expected = stats.ttest_rel([69, 80, 91], [50, 60, 70]).pvalue * 2 / 0.8
    assert float(coral["p"]) == pytest.approx(expected)
    assert "From b, in trials paired with a's: CORAL, IRM." in dgbench("table", "a", "b").stdout
    hidden = dgbench("table", "a", "b", "--algorithm", "CORAL").stdout
    assert "↑ 80.0" in averages(hidden)["CORAL"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"steps": 24}, "steps 24 against 12"),
        ({"trials": 4}, "trials 4 against 3"),
        ({"candidates": 2}, "candidates 2 against 1"),
        ({"stratify": True}, "stratify true against false"),
        ({"score_target": "whole"}, "score_target whole against split"),
        ({"select": "across-trials"}, "select across-trials against per-trial"),
        ({"tables": "[dataset.Blobs]\nscramble = 'west'"}, "scramble west against empty"),
        ({"tables": "[rule.training-domain]\npooled = true"}, "pooled true against"),
    ],
)
def test_a_sweep_with_another_protocol_is_shown_and_not_tested(store, dgbench, keys, cause):
    fill(store, "a", ERM | {"IRM": [11, 20, 29]})
    fill(store, "b", GOOD, **keys)
    table = dgbench("table", "a", "b").stdout
    alone = averages(dgbench("table", "a").stdout)
    own = cells(dgbench("table", "b").stdout)[1][-1]
    assert averages(table) == alone | {APART: "", "CORAL (b)": own}
    assert cause in table
    assert [each["algorithm"] for each in lines(dgbench, "a", "b", "--show", "differences")] == [
        "IRM"
    ]


def test_a_new_field_of_a_dataset_keeps_sweeps_apart_until_it_is_known_to_be_harmless():
    class Later(DatasetPlan):
        noise: float = 0

    plan = plan_of()
    first, second = (
        Entry(plan, Later(**dict(plan.datasets[0]), noise=noise), load_criteria(plan))
        for noise in (0, 1)
    )
    assert why_unpaired(first, first) == []
    assert list(map(str, why_unpaired(first, second))) == ["another noise"]


def test_other_content_or_code_of_a_dataset_is_not_paired(store, dgbench):
    toys = (ROOT / "tests/toys.py").read_text()
    fill(store, "a", ERM)
    for name, edit in [("moved", ""), ("edited", "0.4 * position")]:
        Path(f"{name}.py").write_text(toys.replace("0.3 * position", edit or "0.3 * position"))
        fill(store, name, GOOD, plugins=[f"{name}.py"])
    assert "CORAL" in averages(dgbench("table", "a", "moved").stdout)
    assert "other data; other code for the dataset" in dgbench("table", "a", "edited").stdout


def test_the_advice_pairs_a_smaller_sweep(store, dgbench):
    fill(store, "a", ERM, trials=4, candidates=2, targets=["north", "east"])
    fill(store, "b", GOOD)
    table = dgbench("table", "a", "b").stdout
    assert cells(table)[-1] == ["CORAL (b)", "80.0 ± 6.4", "–", "–"]
    assert "add --trials 3 and --candidates 1 and --target for the targets that both" in table
    flags = ["--trials", "3", "--candidates", "1", "--target", "north"]
    assert "↑ 80.0 ± 6.4" in averages(dgbench("table", "a", "b", *flags).stdout)["CORAL"]
    assert "Left out, since b lacks them: the targets east" in dgbench("table", "b", "a").stdout
    assert "has only 4 trials" in dgbench("table", "b", "a", "--trials", "5", exits=2).stderr


def test_sweeps_without_a_common_target_get_a_table_each(store, dgbench):
    fill(store, "a", ERM)
    fill(store, "b", GOOD, targets=["east"])
    found = {(each["dataset"], each["target"]) for each in lines(dgbench, "a", "b")}
    assert found == {("Blobs", "north"), ("Blobs (b)", "east")}


def test_the_same_runs_are_shown_once_and_an_equal_label_names_its_sweep(store, dgbench):
    fill(store, "a", ERM)
    fill(store, "b", ERM | GOOD)
    fill(store, "c", {"Usual": ERM["ERM"]}, "[algorithm.Usual]\nbase = 'ERM'")
    fill(store, "d", {"ERM": [1, 2, 3]}, "[hparams]\nlr = 0.5")
    table = dgbench("table", "a", "b", "c", "d", "a").stdout
    assert [(row[0], row[-1]) for row in cells(table)[1:]] == [
        ("ERM", "60.0 ± 5.8"),
        ("CORAL", "80.0 ± 6.4"),
        ("ERM (d)", "2.0 ± 0.6"),
    ]
    assert "c has the same runs as an earlier sweep: Usual (as ERM)." in table
    assert "Unequal searches: d tried other values of lr than a." in table
    assert "b tried" not in table
    only = dgbench("table", "a", "b", "d", "--algorithm", "erm").stdout
    assert list(averages(only)) == ["ERM", "ERM (d)"]


def test_a_grid_is_named_as_a_larger_budget(store, dgbench):
    fill(store, "a", ERM)
    fill(store, "b", GOOD, "[hparams]\nlr = [0.001, 0.01]")
    assert "Distinct settings per trial: 2 in b, and 1 in a." in dgbench("table", "a", "b").stdout


def test_a_missing_run_offers_the_launch_of_its_own_sweep(store, dgbench):
    fill(store, "a", ERM)
    fill(store, "b", {"CORAL": [1, None, 3]})
    table = dgbench("table", "a", "b").stdout
    assert (
        "(in b) Cells that lack a run are left empty. To add them: `dgbench sweep launch b" in table
    )


def test_an_outdated_row_is_not_tested_and_is_rerun_by_its_own_label(store, dgbench):
    def result(run):
        made_up = made_up_result(run, {"north/in": [90 + 11 * run.spec.trial % 7]}, steps=[12])
        return replace(made_up, provenance={"code": {"identities": {"dataset": "older"}}})

    fill(store, "a", ERM)
    fill_with(store, plan_of("[hparams]\nlr = 0.5", name="b", trials=3), result)
    table = dgbench("table", "a", "b").stdout
    assert averages(table)["ERM (b)‡"] == "91.7 ± 1.2"
    assert "dgbench sweep launch b.toml --rerun ERM`" in table


def test_sweeps_on_different_datasets_share_a_summary_only_if_their_trials_agree(store, dgbench):
    fill(store, "a", ERM | GOOD)
    other = {"tables": OTHER, "datasets": ["Other"]}
    fill(store, "b", {"ERM": [10, 20, 30, 40], "CORAL": [31, 40, 49, 60]}, **other)
    fill(store, "c", {"ERM": [10, 20, 30, 40]}, trials=4, **other)
    summary = cells(dgbench("table", "a", "b", "--show", "summary").stdout)
    assert summary[1][:4] == ["ERM", "60.0 ± 5.8", "20.0 ± 5.8", "40.0 ± 5.8"]
    cause = "Other in c differs from Blobs in a: trials 4 against 3"
    assert f"There is no summary, since {cause}." in dgbench("table", "a", "c").stdout
    for flags in [("--show", "summary"), ("--across", "rules")]:
        assert cause in dgbench("table", "a", "c", *flags, exits=2).stderr


def test_the_summary_keeps_apart_two_methods_of_one_label(store, dgbench):
    fill(store, "a", {"Mine": [1, 2, 3]}, "[algorithm.Mine]\nbase = 'IRM'")
    fill(
        store,
        "b",
        {"Mine": [4, 5, 6]},
        OTHER + "[algorithm.Mine]\nbase = 'ERM'",
        datasets=["Other"],
    )
    summary = cells(dgbench("table", "a", "b", "--show", "summary").stdout)
    assert [row[:4] for row in summary[1:]] == [
        ["Mine", "2.0 ± 0.6", "–", "–"],
        ["Mine (b)", "–", "5.0 ± 0.6", "–"],
    ]


def test_every_sweep_is_read_under_the_rules_of_all(store, dgbench):
    fill(store, "a", ERM)
    fill(store, "b", GOOD, rules=["oracle"])
    found = {(each["rule"], each["algorithm"], each["status"]) for each in lines(dgbench, "a", "b")}
    assert found == {(r, a, "paired") for r in ("training-domain", "oracle") for a in ERM | GOOD}


def test_a_merged_pack_is_paired(store, dgbench, tmp_path):
    fill(store, "a", ERM)
    fill(theirs := Store(tmp_path / "theirs"), "b", GOOD)
    with pytest.raises(dg.InputError, match="b is in another store"):
        dg.read_sweep("a").table(others=dg.read_sweep("b", theirs.root))
    dg.merge_store(dg.read_sweep("b", theirs.root).pack("b.zip"))
    table = dg.read_sweep("a").table(others=dg.read_sweep("b"))
    assert table == dg.read_sweep("a").table(others=["b"]) == dgbench("table", "a", "b").stdout
    assert "↑ 80.0 ± 6.4" in averages(table)["CORAL"]


def test_imports_are_paired_with_no_other_sweep_and_find_their_columns(store, dgbench):
    for name, first in [("old", 0.1), ("older", 0.5)]:
        for target in range(4):
            scores = {f"{target}_in": first + target / 10}
            domainbed.run(scores, (target,), domains=4, dataset="PACS", sweep=name)
        dgbench("import", "domainbed", name, "--name", name)
    Path("pacs.py").write_text(
        "import dgbench as dg, numpy as np\nclass Pictures(dg.Dataset):\n"
        "    domains = ('sketch', 'photo', 'cartoon', 'art_painting')\n"
        "    classes, input_shape, backbone = ('a', 'b'), (1,), 'mlp'\n"
        "    def examples(self, domain, trial):\n"
        "        return dg.Examples(np.eye(30, 1) * len(domain), np.arange(30) % 2)"
    )
    keys = {"plugins": ["pacs.py"], "datasets": ["Pictures"], "targets": None, "trials": 1}
    plan = fill(store, "new", ERM, rules=["training-domain", "training-cv"], **keys)
    pacs = plan.datasets[0].model_copy(update={"label": "PACS"})
    store.sweeps.save(plan.model_copy(update={"datasets": (pacs,)}))
    table = dgbench("table", "new", "old", "--rule", "training-domain").stdout
    assert cells(table)[-1] == ["ERM (old)", "40.0", "30.0", "20.0", "10.0", "25.0"]
    assert "splits and seeds of DomainBed against dgbench" in table
    table = dgbench("table", "old", "older", "--rule", "oracle").stdout
    assert list(averages(table)) == ["ERM", APART, "ERM (older)"]
    assert "another import" in table
    assert "no table for the rule training-cv" in dgbench("table", "old", "new").stdout
    refusal = dgbench("table", "old", "new", "--rule", "training-cv", exits=2).stderr
    assert "imported from DomainBed" in refusal


def test_an_unpaired_row_is_in_every_view_and_no_comparison(store, dgbench):
    both = {"tables": OTHER, "datasets": ["Blobs", "Other"]}
    fill(store, "a", ERM | {"IRM": [1, 2, 3]}, **both)
    fill(store, "b&_", GOOD, steps=24, **both)
    sweeps, cell = ("table", "a", "b&_"), "80.0 ± 6.4"
    assert cells(dgbench(*sweeps).stdout)[-1] == [r"CORAL (b\&\_)", *[cell] * 3, *"–––"]
    assert cells(dgbench(*sweeps, "--across", "algorithms").stdout)[1][-1] == cell
    assert cells(dgbench(*sweeps, "--classes", "cat").stdout)[-1] == [r"CORAL (b\&\_)", cell]
    last = lines(dgbench, *sweeps[1:])[-1]
    assert [last[k] for k in ("trial", "value", "source", "status")] == [
        "2",
        "0.91",
        "b&_",
        "unpaired",
    ]
    html = dgbench(*sweeps, "--format", "html").stdout
    assert html.count("<em>Not paired, not tested</em>") == html.count(">CORAL (b&amp;_)</th>") == 3
    for flags in [("--baseline", "CORAL"), ("--gain", "CORAL", "ERM")]:
        assert "name that sweep first" in dgbench(*sweeps, *flags, exits=2).stderr
    assert "name only one" in dgbench(*sweeps, "--by", "lr", exits=2).stderr
    latex = dgbench(*sweeps, "--format", "latex", "--standalone").stdout
    assert latex.count(r"\midrule\multicolumn{3}{l}{\emph{Not paired, not tested}} \\") == 2
    compile_latex(latex)


def test_a_report_covers_every_sweep(store, dgbench):
    fill(store, "a", ERM)
    fill(store, "b", GOOD)
    fill(store, "c", GOOD, steps=24)
    Path("paper.csv").write_text("algorithm,north,citation\nSWAD,99,Someone 2021\n")
    arguments = ["a", "b", "c", "--out", "report", "--plot", "curves", "--reported", "paper.csv"]
    dgbench("report", *arguments)
    report = Path("report/report.md").read_text()
    verdict = report.partition("## Blobs, training-domain\n\nBlobs")[0]
    assert "CORAL is better than ERM, by 20.0 points" in verdict
    assert "The rows of c are not tested" in verdict
    assert "Blobs in c" in report
    launches = "".join(f"dgbench sweep launch {name}.toml\n" for name in "abc")
    assert f"{launches}dgbench report {' '.join(arguments)}\n" in report
    table = dgbench("table", "a", "b", "c", "--reported", "paper.csv").stdout
    assert Path("report/tables.md").read_text() == table
    dg.read_sweep("a").report("again", others=["b", "c"], reported=Path("paper.csv"), plot="none")
    assert Path("again/scores.csv").read_text() == Path("report/scores.csv").read_text()
