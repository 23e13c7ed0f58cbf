"""A name in the user's data never reads like one of a table's own headers."""

from pathlib import Path

import pytest

from dgbench import names
from tests.report.made_up import fill_scores
from tests.report.test_plots import drawn

NAMED = """
import dgbench as dg
from tests.toys import Blobs

class Worst(Blobs):
    domains = ("Avg", "Algorithm", "south", "west")
    classes = ("Algorithm", "total", "eel")

class Rank(Worst):
    version = 2
"""


@pytest.fixture
def plan(store):
    Path("named.py").write_text(NAMED)
    scores = {"ERM": lambda run: 10 if run.spec.held_out == ("Avg",) else 30}
    keys = {"plugins": ["named.py"], "datasets": ["Worst", "Rank"], "trials": 1}
    return fill_scores(store, scores, targets=["Avg", "Algorithm"], **keys)


def rows(dgbench, *flags):
    lines = dgbench("table", "toy", *flags).stdout.splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line[:2] == "| "]


def test_tables_tell_the_names_from_their_own_headers(dgbench, plan):
    header, body, *_, summary, _ = rows(dgbench)
    assert header == ["Algorithm", "Avg (target)", "Algorithm (target)", "Avg"]
    assert body == ["ERM", "10.0", "30.0", "20.0"]
    assert summary[1:6] == ["Worst (dataset)", "Rank (dataset)", "Avg", "Worst", "Rank"]
    across = rows(dgbench, "--across", "algorithms")
    assert (across[1], across[3]) == (["Worst, Avg (target)", "10.0"], ["Worst, Avg", "20.0"])
    assert rows(dgbench, "--classes", "Algorithm")[0] == ["Algorithm", "Algorithm (class)"]
    for other in ("latex", "html"):
        assert "Avg (target)" in dgbench("table", "toy", "--format", other).stdout
    assert "Worst,Avg,ERM" in dgbench("table", "toy", "--format", "csv").stdout
    assert "total (class)" in dgbench("data", "describe", "Worst", "--plugin", "named.py").stdout


def test_the_heat_map_does_too(store, plan):
    labels = drawn("heatmap", plan, store, datasets=["Worst"]).axes[0].get_xticklabels()
    assert [each.get_text() for each in labels] == ["Avg (target)", "Algorithm (target)", "Avg"]


def test_a_changed_name_collides_with_no_other():
    shown = names.apart_from(["Avg"], ["Avg", "Avg (target)", "b"], "target")
    assert shown == ["Avg (target) (target)", "Avg (target)", "b"]
