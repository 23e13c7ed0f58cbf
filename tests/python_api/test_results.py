"""A sweep's methods give what the commands of the same names give."""

import inspect
import re
from pathlib import Path

import pytest

import dgbench as dg
from dgbench.cli import main
from dgbench.python_api.sweep import Breakdown, Scope
from tests.helpers import ROOT, code_blocks, plan_of, train_into, write_sweep
from tests.own_files import visits
from tests.python_api.conftest import cell


@pytest.fixture
def sweep(store):
    keys = {"algorithms": ["ERM", "CORAL"], "targets": ["north", "east"], "trials": 3, "steps": 4}
    train_into(store, plan_of(**keys))
    return dg.read_sweep("toy")


def test_each_method_matches_its_command(sweep, dgbench):
    for keywords, flags in [
        ({}, ""),
        ({"format": "latex", "label": "a", "digits": 2}, "--format latex --label a --digits 2"),
        ({"format": "csv", "target": "east"}, "--format csv --target east"),
        ({"gain": ("CORAL", "ERM"), "metric": "f1"}, "--gain CORAL ERM --metric f1"),
        ({"rule": ["oracle"], "rule_score": True}, "--rule oracle --rule-score"),
        ({"show": "differences", "baseline": "CORAL"}, "--show differences --baseline CORAL"),
        ({"classes": "cat,dog", "trials": 2}, "--classes cat,dog --trials 2"),
    ]:
        assert sweep.table(**keywords) == dgbench("table", "toy", *flags.split()).stdout
    assert sweep.status() == dgbench.json("sweep", "status", "toy")
    assert sweep.cancel() is False
    run = sweep.runs.run[0]
    assert sweep.logs(run) + "\n" == dgbench("sweep", "logs", "toy", "--run", run).stdout

    assert sweep.plot("heatmap", out="ours.png").axes
    dgbench("plot", "toy", "--kind", "heatmap", "--out", "theirs.png")
    assert Path("ours.png").read_bytes() == Path("theirs.png").read_bytes()
    page = sweep.report("report", plot="none", target="east").read_text()
    dgbench("report", "toy", "--out", "report", "--plot", "none", "--target", "east")
    assert Path("report/index.html").read_text() == page
    dgbench("export", "toy", "--target", "east", "--out", "theirs.safetensors")
    assert sweep.export(target="east").read_bytes() == Path("theirs.safetensors").read_bytes()


def test_a_path_may_start_from_the_home_folder(sweep, monkeypatch):
    (home := Path("home").absolute()).mkdir()
    monkeypatch.setenv("HOME", str(home))
    assert sweep.report("~/report", plot="none") == home / "report/index.html"
    write_sweep(name="home/other", trials=2)
    assert len(dg.plan_sweep("~/other.toml")) == 2
    assert not Path("~").exists()


def test_names_may_come_in_an_array(sweep):
    east = sweep.scores.target[lambda targets: targets == "east"].unique()
    assert sweep.table(target=east) == sweep.table(target="east") != sweep.table()


def test_what_read_sweep_was_given_is_each_tables_default(sweep):
    chosen = dg.read_sweep("toy", rules="oracle", metric="f1")
    assert chosen.table() == sweep.table(rule="oracle", metric="f1")
    assert chosen.table(rule_score=True) == sweep.table(rule="oracle", rule_score=True)


def test_mistakes_name_keywords_and_never_flags(sweep):
    for call, cause in [
        (lambda: sweep.table(target="nort"), "^target: unknown target"),
        (lambda: sweep.table(trials=9), "^trials: toy has only 3"),
        (lambda: sweep.table(label="a"), 'label= needs format="latex"'),
        (lambda: sweep.table(order="given"), "follows algorithm="),
        (lambda: sweep.table(probe=True), r'launch_sweep\("toy.toml", set=\["probe=true"\]\)'),
        (lambda: sweep.table("word"), "^table: format: should be 'markdown'"),
        (lambda: sweep.table("csv", "f1"), "^table: too many positional arguments"),
        (lambda: sweep.table(colour="red"), "colour"),
        (lambda: sweep.plot("curves", by="lr"), "by= cannot be combined with kind="),
        (lambda: sweep.plot(out="a.gif"), "^out: a.gif"),
        (lambda: sweep.export(), "target=, or add final=True"),
        (lambda: sweep.export("toy.toml", final=True), "force=True"),
        (lambda: dg.read_sweep("quickstart"), r'with: dgbench.launch_sweep\("quickstart"\)'),
    ]:
        with pytest.raises(dg.InputError, match=cause) as raised:
            call()
        assert "--" not in str(raised.value)


def test_read_sweep_has_the_command_lines_checks(sweep):
    with pytest.warns(UserWarning, match="has changed since it was last launched"):
        dg.read_sweep(write_sweep(trials=5))
    Path("other").mkdir()
    with pytest.raises(dg.InputError, match="was last launched from"):
        dg.read_sweep(write_sweep(name="other/toy", trials=4))


@pytest.mark.parametrize(
    ("words", "function", "more"),
    [
        ("sweep launch", dg.launch_sweep, {}),
        ("sweep plan", dg.plan_sweep, {"format": None}),
        ("table", dg.SweepFrames.table, Breakdown.__annotations__),
        ("plot", dg.SweepFrames.plot, Breakdown.__annotations__),
        ("report", dg.SweepFrames.report, Scope.__annotations__),
        ("export", dg.SweepFrames.export, {}),
    ],
)
def test_every_flag_is_a_keyword(words, function, more):
    command = main
    for word in words.split():
        command = command.commands[word]
    flags = {p.opts[0][2:].replace("-", "_") for p in command.params if p.opts[0][:2] == "--"}
    of_read_sweep = {"store", "data_dir", "plugin"}
    assert flags - of_read_sweep <= {*inspect.signature(function).parameters, *more}


def test_the_workflow_prints_nothing():
    for file in (ROOT / "benchmark/dgbench/workflow").glob("*.py"):
        assert not re.search(r"\b(print|echo|print_exception)\(|warnings\.", file.read_text()), file


@pytest.mark.usefixtures("launch_here")
def test_the_python_pages_first_example_runs_and_it_names_every_keyword(capsys):
    page = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    visits().replace("NA", "Lima").to_csv("visits.csv", index=False)
    code = code_blocks("docs/python.md", "python")[0]
    notebook = cell(code.replace('"steps": 100', '"steps": 2, "trials": 1'))
    assert "| Smoothed" in capsys.readouterr().out
    assert notebook["model"].classes == ("healthy", "ill")
    for keyword in list(inspect.signature(dg.launch_sweep).parameters)[1:]:
        assert f"`{keyword}`" in page
