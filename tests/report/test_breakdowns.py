"""Scores by class, by hyperparameter and from the probe, and gains, on hand-made records."""

import csv
import dataclasses
import io
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from dgbench.report.plots import sensitivity
from dgbench.report.statistics.means import relative_gain
from dgbench.store.results import Probe
from dgbench.training.evaluation.sums import class_sums
from dgbench.workflow.scores import Query, read_score_sets
from tests.helpers import made_up_result, plan_of
from tests.report.test_tables import HOSTILE, KEYS, cells, fill


def fill_with(store, plan, result_of):
    store.create()
    store.sweeps.save(plan)
    for run in plan.runs():
        if result := result_of(run):
            with store.claims.acquire(run.id) as claim:
                claim.finish(result)
    return plan


def lines_of(dgbench, *arguments):
    text = dgbench("table", "toy", "--format", "csv", *arguments).stdout
    return list(csv.DictReader(io.StringIO(text)))


def answering(truth, guesses, n_classes):
    """Results whose second checkpoint wins and gives these answers. The first is always wrong."""

    def result(run):
        made_up = made_up_result(run, {}, steps=[4, 8])
        answers = (np.array(truth) + 1) % n_classes, guesses
        logits = [torch.eye(n_classes)[list(each)] for each in answers]
        by_sum = np.stack([class_sums(each, np.array(truth)) for each in logits], axis=1)
        names = "examples", "correct", "predicted", "loss"
        repeated = [np.tile(values, (len(made_up.splits), 1, 1)) for values in by_sum]
        return dataclasses.replace(made_up, sums=dict(zip(names, repeated, strict=True)))

    return result


def test_f_over_class_sets_and_per_class_is_scikit_learns(store, dgbench):
    random = np.random.default_rng(0)
    truth = random.integers(10, size=300)
    guesses = np.where(random.random(300) < 0.6, truth, random.integers(7, size=300))
    fill_with(store, plan_of(datasets=["MNISTR"], targets=["M0"]), answering(truth, guesses, 10))
    each = f1_score(truth, guesses, average=None)
    sets = {"0-4": each[:5], "5–9": each[5:], "odd": each[[1, 3, 5, 6, 7]]}
    flags = [
        "--metric",
        "f1",
        "--classes",
        "0-4",
        "--classes",
        "5–9",
        "--classes",
        "odd = 1, 3,5..7",
    ]
    found = {line["classes"]: float(line["value"]) for line in lines_of(dgbench, *flags)}
    assert found == pytest.approx({name: values.mean() for name, values in sets.items()})
    assert "odd: 1, 3, 5, 6, 7." in dgbench("table", "toy", *flags).stdout
    assert cells(dgbench("table", "toy", "--metric", "f1", "--per-class").stdout) == [
        ["Algorithm", *"0123456789"],
        ["ERM", *(f"{100 * value:.1f}" for value in each)],
    ]


def test_a_class_that_the_target_lacks_is_a_hole_and_one_never_found_is_0(store, dgbench):
    fill_with(store, plan_of(), answering([0, 0, 0, 1], [0, 0, 2, 0], 3))
    table = dgbench("table", "toy", "--metric", "f1", "--per-class").stdout
    assert cells(table)[1] == ["ERM", "66.7", "0.0", "–"]
    assert "the target has none of its classes" in table


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--classes cat,dgo", "Did you mean 'dog'?"),
        ("--classes a=cat --classes a=dog", "a name of its own"),
        ("--classes a=", "names no class"),
        ("--classes cat --per-class", "either"),
        ("--by lr --per-class", "one set of classes"),
        ("--by mmd_gama", "Did you mean 'mmd_gamma'?"),
        ("--gain CORAL EMR", "Did you mean 'ERM'?"),
        ("--gain CORAL ERM --format csv", "compares means"),
        ("--target south", "Choose from: north, east"),
        ("--dataset Blob", "Did you mean 'Blobs'?"),
        ("--probe", "dgbench sweep launch toy.toml --set probe=true"),
        ("--probe --metric f1", "takes the place of"),
    ],
)
def test_a_mistaken_request_is_refused_with_its_cause(store, dgbench, flags, cause):
    fill(store, plan_of(**KEYS))
    assert cause in dgbench("table", "toy", *flags.split(), exits=2).stderr


def test_a_target_can_be_picked_out(store, dgbench):
    fill(store, plan_of(**KEYS))
    assert cells(dgbench("table", "toy", "--target", "EAST").stdout)[:2] == [
        ["Algorithm", "east", "Avg"],
        ["ERM", "82.0 ± 4.2", "82.0 ± 4.2"],
    ]


def test_a_gain_is_worked_out_by_hand(store, dgbench):
    # North: 70 over 50, and the baseline never varies, so the error is (10 / √3) / 50.
    # East: 82 over 30; the trials less 82/30 of the baseline's are 62.67, 25.33 and −88.
    fill(store, plan_of(**KEYS))
    gain = cells(dgbench("table", "toy", "--gain", "erm", "coral").stdout)[3]
    assert gain[:3] == ["Gain of ERM over CORAL (%)", "40.0 ± 11.5", "173.3 ± 151.0"]
    assert gain[3].startswith("90.0 ±")  # 76 over 40


def test_a_fall_is_a_gain_where_lower_is_better(store, dgbench):
    fill(store, plan_of(**KEYS))
    Path("late.py").write_text(
        "import dgbench as dg\nclass Wrong(dg.Metric):\n    higher_is_better = False\n"
        "    def compute(self, sums): return 1 - sums['correct'].sum(axis=-1) / 100"
    )
    flags = ["--plugin", "late.py", "--metric", "wrong", "--gain", "ERM", "CORAL"]
    assert cells(dgbench("table", "toy", *flags).stdout)[3][1] == "40.0 ± 11.5"  # 30 against 50


@given(st.lists(st.floats(0.1, 1), min_size=2, max_size=6), st.floats(0.5, 2))
def test_a_gain_that_is_the_same_in_each_trial_has_no_error(baseline, factor):
    baseline = pd.DataFrame([baseline])
    gain = relative_gain(factor * baseline, baseline).iloc[0]
    assert list(gain) == pytest.approx([factor - 1, 0], abs=1e-9)


def test_a_gain_pairs_the_trials_in_which_a_value_was_drawn():
    drawn, baseline = pd.DataFrame({0: [0.6], 2: [0.3]}), pd.DataFrame([[0.4, 0.9, 0.2]])
    assert list(relative_gain(drawn, baseline).iloc[0]) == pytest.approx([0.5, 0], abs=1e-9)


def by_gamma(run):
    """Step 8 is selected, and scores 10 · γ + 2 · trial, plus 20 on east. ERM counts as 5."""
    [target] = run.spec.held_out
    score = 10 * run.spec.hparams.get("gamma", 5) + 2 * run.spec.trial + 20 * (target == "east")
    return made_up_result(run, {"west/out": [1, 9, 1], f"{target}/in": [99, score, 99]})


def gamma_plan(tables="[hparams]\ngamma = [3, 0.1, 1]", **keys):
    return plan_of(tables, **{"algorithms": ["ERM", "AFLAC"], "trials": 2} | keys)


@pytest.mark.parametrize("select", ["per-trial", "across-trials"])
def test_by_reports_every_value_at_the_checkpoint_that_validation_chose(store, dgbench, select):
    fill_with(store, gamma_plan(targets=["north", "east"], select=select), by_gamma)
    table = dgbench("table", "toy", "--by", "GAMMA").stdout
    assert cells(table) == [
        row
        for more in (0, 20, 10)  # north, east, and their average
        for row in (
            ["Algorithm", "0.1", "1", "3"],
            ["ERM", *[f"{51 + more}.0 ± 1.0"] * 3],
            ["AFLAC", *(f"{score + more}.0 ± 1.0" for score in (2, 11, 31))],
        )
    ]
    assert table.count("ANALYSIS, not selection") == 3
    assert "average of 2 targets" in table
    lines = lines_of(dgbench, "--by", "gamma", "--target", "north")
    assert [
        (x["algorithm"], x["hparam_value"], x["value"]) for x in lines if x["trial"] == "1"
    ] == [
        ("ERM", "", "0.52"),
        ("AFLAC", "0.1", "0.03"),
        ("AFLAC", "1", "0.12"),
        ("AFLAC", "3", "0.32"),
    ]


def test_by_averages_over_the_other_hyperparameters_and_says_so(store, dgbench):
    fill_with(store, gamma_plan("[hparams]\ngamma = [1, 3]\nlr = [0.1, 0.5]"), by_gamma)
    table = dgbench("table", "toy", "--by", "lr").stdout
    assert cells(table)[2] == ["AFLAC", "21.0 ± 1.0", "21.0 ± 1.0"]
    assert "averaged, not tuned, over the values of gamma" in table


@pytest.mark.parametrize("diverged", [False, True])
def test_by_never_averages_the_survivors(store, dgbench, diverged):
    def result(run):
        if (run.spec.hparams.get("gamma"), run.spec.hparams["lr"], run.spec.trial) != (3, 0.5, 1):
            return by_gamma(run)
        return made_up_result(run, {}, steps=[], state="diverged") if diverged else None

    plan = fill_with(store, gamma_plan("[hparams]\ngamma = [1, 3]\nlr = [0.1, 0.5]"), result)
    table = dgbench("table", "toy", "--by", "gamma").stdout
    assert cells(table)[2] == ["AFLAC", "11.0 ± 1.0", "–"]
    assert ("No score for AFLAC" if diverged else "AFLAC has 1 missing run") in table
    figure = sensitivity.draw(read_score_sets(plan, store, Query(by="gamma")))
    assert "INCOMPLETE" in figure.get_supxlabel()


def test_random_draws_are_grouped_into_ranges(store, dgbench):
    tables = "[hparams]\ngamma = { uniform = [0.5, 9], default = 0.6 }"
    plan = fill_with(store, gamma_plan(tables, algorithms=["AFLAC"], candidates=13), by_gamma)
    draws = [(run.spec.hparams["gamma"], run.spec.trial) for run in plan.runs()]
    ordered = sorted({gamma for gamma, _ in draws})
    assert len(ordered) == 25
    header, row = cells(dgbench("table", "toy", "--by", "gamma").stdout)
    for k, (label, cell) in enumerate(zip(header[1:], row[1:], strict=True)):
        inside = ordered[5 * k : 5 * k + 5]
        ends = [float(end) for end in label.split(" to ")]
        assert ends == pytest.approx([inside[0], inside[-1]], rel=0.01)
        by_trial = [[10 * g + 2 * t for g, t in draws if g in inside and t == i] for i in (0, 1)]
        means = [fmean(scores) for scores in by_trial if scores]
        expected = [fmean(means), *([stdev(means) / 2**0.5] if len(means) > 1 else [])]
        assert cell == " ± ".join(f"{value:.1f}" for value in expected)


def test_words_and_flags_are_values_too(store, dgbench):
    tables = "[hparams]\nactivation = ['tanh', 'relu']\nflipped = [true, false]"
    fill_with(store, plan_of(tables, algorithms=["Picky"]), by_gamma)
    for name, values in {"activation": ["relu", "tanh"], "flipped": ["false", "true"]}.items():
        assert cells(dgbench("table", "toy", "--by", name).stdout)[0][1:] == values
        assert Path(dgbench("plot", "toy", "--by", name).stdout.strip()).is_file()


def test_the_probe_of_the_selected_run_stands_beside_its_floor(store, dgbench):
    def result(run):
        gamma = run.spec.hparams.get("gamma", 0)
        made_up = made_up_result(run, {"west/out": [9 if gamma == 1 else 1] * 3})
        return dataclasses.replace(made_up, probe=Probe(accuracy=0.9 - gamma / 10, floor=0.4))

    fill_with(store, gamma_plan(probe=True, trials=1), result)
    assert [row[:2] for row in cells(dgbench("table", "toy", "--probe").stdout)[1:]] == [
        ["ERM", "90.0"],
        ["AFLAC", "80.0"],
        ["Floor (class alone)", "40.0"],
    ]
    assert cells(dgbench("table", "toy", "--probe", "--by", "gamma").stdout)[2:] == [
        ["AFLAC", "89.0", "80.0", "60.0"],
        ["Floor (class alone)", "40.0", "40.0", "40.0"],
    ]


def test_the_plot_draws_the_tables_figures_with_their_bands(store):
    plan = fill_with(store, gamma_plan(), by_gamma)
    figure = sensitivity.draw(read_score_sets(plan, store, Query(by="gamma")))
    [axes] = figure.axes
    erm, aflac = axes.lines
    np.testing.assert_allclose(erm.get_ydata(), 51)
    np.testing.assert_allclose(aflac.get_xydata(), [[0.1, 2], [1, 11], [3, 31]])
    band = {tuple(point) for point in axes.collections[0].get_paths()[0].vertices.round(6)}
    assert band == {(0.1, 1), (0.1, 3), (1, 10), (1, 12), (3, 30), (3, 32)}
    assert axes.get_xscale() == "log"
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["ERM", "AFLAC"]
    assert figure.get_supxlabel().startswith("ANALYSIS, not selection")


def test_a_weight_of_0_stays_in_the_plot(store):
    plan = fill_with(store, gamma_plan("[hparams]\ngamma = [0, 0.01, 1]"), by_gamma)
    [axes] = sensitivity.draw(read_score_sets(plan, store, Query(by="gamma"))).axes
    assert axes.get_xscale() == "linear"
    assert [label.get_text() for label in axes.get_xticklabels()] == ["0", "0.01", "1"]


@pytest.mark.parametrize(
    ("name", "start"), [("a.png", b"\x89PNG"), ("a.PDF", b"%PDF"), ("a.svg", b"<?xml")]
)
def test_plot_writes_each_format_whatever_the_labels(store, dgbench, name, start):
    labels = [*HOSTILE, "_hidden", r"$\nosuch$"]
    tables = "".join(f"[algorithm.'{label}']\nbase = 'AFLAC'\n" for label in labels)
    fill_with(store, gamma_plan(tables + "[hparams]\ngamma = [1, 2]", algorithms=labels), by_gamma)
    done = dgbench("plot", "toy", "--by", "gamma", "--out", name)
    assert done.stdout == f"{name}\n"
    assert "tuning on the target" in done.stderr
    assert Path(name).read_bytes().startswith(start)
    assert name != "a.svg" or all(x in Path(name).read_text() for x in ("_hidden", r"$\nosuch$"))


@pytest.mark.parametrize(("out", "cause"), [("a.txt", "should end in"), ("no/a.png", "No such")])
def test_plot_names_a_file_that_it_cannot_write(store, dgbench, out, cause):
    fill_with(store, gamma_plan(), by_gamma)
    assert cause in dgbench("plot", "toy", "--by", "gamma", "--out", out, exits=2).stderr
