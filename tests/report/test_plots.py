"""The plots draw the tables' figures."""

import itertools
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dgbench.cli.query_options import PLOT_KINDS
from dgbench.report.layout import Layout
from dgbench.report.plots import charts, figures
from dgbench.report.statistics import search
from dgbench.selection import selector
from dgbench.workflow.scores import Query, read_score_sets
from tests.helpers import made_up_result, plan_of
from tests.report.made_up import fill_lifelike, fill_scores
from tests.report.test_breakdowns import fill_with
from tests.report.test_claims import SCORES


def drawn(kind, plan, store, log=None, **query):
    score_sets = read_score_sets(
        plan, store, Query(**query), to_compare=True, keep_scored_runs=True
    )
    read = selector.reader(store, score_sets[0].measure.criteria)
    return figures.stack(charts.blocks(kind, score_sets, Layout(), read, log))


def test_the_command_offers_every_kind():
    assert PLOT_KINDS == charts.KINDS


def test_differences_show_the_interval_the_trials_and_the_mark(store):
    [axes] = drawn("differences", fill_scores(store, SCORES), store).axes
    interval = stats.ttest_rel(SCORES["Good"], SCORES["ERM"]).confidence_interval(1 - 0.04 / 3)
    assert axes.collections[0].get_segments()[0][:, 0] == pytest.approx(interval)
    assert axes.lines[1].get_xdata() == pytest.approx([19, 20, 21])
    fills = [line.get_markerfacecolor() for line in axes.lines if line.get_marker() == "o"]
    assert fills == [figures.BLUE, "white", figures.RED]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["Good", "Noisy", "Bad"]


def test_the_heat_map_prints_scores_and_colours_differences(store):
    plan = fill_scores(store, SCORES | {"Noisy": [1, None, 1]})
    figure = drawn("heatmap", plan, store, algorithms=["Good", "Noisy", "Bad"], rules=["oracle"])
    axes = figure.axes[0]
    assert [text.get_text() for text in axes.texts[::2]] == ["80.0", "–", "20.0"]
    assert axes.collections[0].get_array()[:, 0].filled(0) == pytest.approx([20, 0, -40])
    assert "ORACLE" in figure.subfigs[0].get_suptitle()
    assert "INCOMPLETE: Noisy" in figure.subfigs[0].get_supxlabel()


def searched(run):
    """Validation peaks at step 8 and likes later candidates, which do worse on the target."""
    k, trial = run.candidate, run.spec.trial
    correct = {
        "west/out": [3 * (1 + k), 3 * (11 + k), 3 * (6 + k)],
        "north/in": [value - 6 * k + 2 * trial for value in (90, 30, 60)],
    }
    return made_up_result(run, correct)


def test_curves_are_those_of_the_chosen_runs(store):
    plan = fill_with(store, plan_of(candidates=3, trials=2), searched)
    validation, target = drawn("curves", plan, store).axes[0].lines
    np.testing.assert_allclose(validation.get_xydata(), [[4, 3], [8, 13], [12, 8]])
    np.testing.assert_allclose(target.get_ydata(), [79, 19, 49])


def test_a_logged_curve(store, dgbench):
    plan = fill_lifelike(store, ["ERM"], trials=1)
    [line] = drawn("curves", plan, store, "LOSS").axes[0].lines
    np.testing.assert_allclose(line.get_ydata(), 2 / line.get_xdata())
    assert "Did you mean 'loss'?" in dgbench("plot", "toy", "--log", "los", exits=2).stderr


def test_a_rule_that_points_the_wrong_way_is_shown_to(store):
    [axes] = drawn("validation", fill_with(store, plan_of(candidates=3), searched), store).axes
    assert axes.get_title() == "north: agreement -1.00"
    assert len(axes.collections[0].get_offsets()) == 9
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [[0.13, 18]])


@pytest.mark.parametrize("select", ["per-trial", "across-trials"])
def test_the_expected_score_follows_the_rule_and_not_the_target(store, select):
    # The candidates score 31, 25 and 19. Of the three pairs, the last wins two.
    plan = plan_of("[hparams]\nweight_decay = [0, 0.1]", candidates=3, trials=2, select=select)
    [line] = drawn("candidates", fill_with(store, plan, searched), store).axes[0].lines
    np.testing.assert_allclose(line.get_xydata(), [[1, 25], [2, 21], [3, 19]])


@given(st.lists(st.floats(0, 1), min_size=1, max_size=5), st.integers(0, 2))
def test_the_expected_score_is_the_mean_over_every_subset(ranked, diverged):
    total = len(ranked) + diverged
    for k, expected in search.best_of(ranked, total).items():
        winners = map(min, itertools.combinations(range(total), k))
        assert expected == pytest.approx(fmean(ranked[i] for i in winners if i < len(ranked)))


@pytest.mark.parametrize("kind", [kind for kind in PLOT_KINDS if kind != "confusion"])
def test_each_plot_is_written_with_holes_and_awkward_names(store, dgbench, kind):
    labels = ["ERM", "_hidden", r"$\nosuch$"]
    fill_lifelike(store, labels, candidates=2, skip=lambda run: run.algorithm.label == "ERM")
    assert dgbench("plot", "toy", "--kind", kind, "--out", "a.svg").stdout == "a.svg\n"
    assert all(label in Path("a.svg").read_text(encoding="utf-8") for label in labels[1:])


def test_the_default_plot_is_the_same_file_each_time(store, dgbench):
    fill_scores(store, SCORES)
    assert dgbench("plot", "toy").stdout == "toy-differences.png\n"
    first, second = (
        Path(dgbench("plot", "toy", "-o", x).stdout.strip()) for x in ("a.pdf", "b.pdf")
    )
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--kind candidates", "2 candidates or more"),
        ("--kind heatmap --by lr", "cannot be combined"),
        ("--kind heatmap --log loss", "--kind curves"),
        ("--rule-score", "need --by"),
    ],
)
def test_a_mistaken_plot_is_refused(store, dgbench, flags, cause):
    fill_scores(store, SCORES, trials=1)
    assert cause in dgbench("plot", "toy", *flags.split(), exits=2).stderr
