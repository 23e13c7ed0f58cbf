"""Tables and reports of imports whose datasets and rows differ in size."""

import re
import shlex
from pathlib import Path

import pytest

from dgbench.report.statistics import search
from dgbench.workflow.scores import Query, read_score_sets
from tests.importing.sweeps import run


def candidates(*scores, **keys):
    """The rule prefers the later ones."""
    for i, score in enumerate(scores):
        run({"0_in": score, "1_out": 0.5 + i / 100}, candidate=i, **keys)


def report(dgbench):
    dgbench("report", "old", "--out", "out", "--plot", "none", "--rule", "training-domain")
    return Path("out/report.md").read_text(encoding="utf-8")


def verdict(text):
    return text.split("\n## ")[1]


def test_each_dataset_states_its_own_candidates(bring_in, dgbench):
    candidates(0.1, 0.2, 0.3, dataset="Big")
    candidates(0.1, 0.2, dataset="Big", algorithm="Mine")
    candidates(0.1, 0.2, dataset="Small")
    bring_in()
    text = dgbench("table", "old", "--rule", "oracle", "--show", "scores", "--notes", "all").stdout
    assert re.findall("; ([^;]*) per trial\\.", text) == ["up to 3 candidates", "2 candidates"]
    assert re.findall("this is (.*) by 1", text) == ["up to 3", "2"]


def test_a_smaller_search_is_drawn_from_its_own_candidates(bring_in, store):
    candidates(0.1, 0.2, 0.3, 0.4)
    candidates(0.2, 0.8, algorithm="Few")
    candidates(0.2, 0.8, algorithm="Unfinished")
    run(candidate=2, algorithm="Unfinished", done=False)
    bring_in("--allow-missing")
    query = Query(rules=["training-domain"])
    [score_set] = read_score_sets(store.sweeps.plan("old"), store, query, keep_scored_runs=True)
    usual, *smaller = (
        list(search.expected_scores(row, score_set.measure)[0]) for row in score_set.rows
    )
    assert usual == pytest.approx([0.25, 2 / 6, 0.375, 0.4])
    assert smaller == [pytest.approx([0.5, 0.8])] * 2


def test_an_excused_run_is_still_lacking(bring_in, dgbench):
    for trial in range(3):
        candidates(0.1, 0.2 + trial / 10, trial=trial)
        run(trial=trial, algorithm="Mine")
        run(trial=trial, algorithm="Mine", candidate=1, done=trial > 0)
    bring_in("--allow-missing")
    text = report(dgbench)
    assert "Runs finished: 11 of 12." in text
    assert "tried more settings than others" in verdict(text)
    assert re.search(r"training-domain +\| +12 \| +11 \| +0 \| +1 \|", text)
    # 201 updates of half a second each, on a device that is not recorded.
    assert re.search(r"ERM +\| +6 \| +100.5 s \| +– \| +10.1 min", text)
    assert re.search(r"Mine +\| +6 \| +100.5 s \| +– \| +– \|", text)


def test_the_report_repeats_the_flags_of_the_import(bring_in, dgbench):
    candidates(0.1, 0.2, dataset="My data")
    run(candidate=2, dataset="My data", done=False, at=(0,))
    run(dataset="Other")
    bring_in("--allow-missing", "--without-done", "--dataset", "My data", "--ignore", "gpu")
    text = report(dgbench)
    [command] = re.findall("^dgbench (import .*)", text, re.MULTILINE)
    assert str(Path.cwd()) not in command
    dgbench(*shlex.split(command.replace("DIR", "sweep")))
    assert report(dgbench) == text
    assert "ERM has a mean of 20.0%." in text


@pytest.mark.parametrize("trials", [1, 3])
def test_the_verdict_says_what_the_average_covers(bring_in, dgbench, trials):
    for trial in range(trials):
        for algorithm in ("ERM", "Mine"):
            for steps, held_out in [(201, 0), (201, 1), (201, 2), (101, 0), (101, 1)]:
                keys = {"steps": steps, "at": range(0, steps, 100), "algorithm": algorithm}
                run(held_out=[held_out], trial=trial, **keys)
    bring_in()
    overall = verdict(report(dgbench)).split("###")[1]
    assert "not in the average: env2 (Toy (steps=101))." in overall
    assert "Toy counts 2 times in the average" in overall
    assert "Toy counts 2 times" in dgbench("table", "old", "--show", "summary").stdout
