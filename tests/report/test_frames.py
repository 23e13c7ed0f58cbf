import io
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import dgbench as dg
from tests.helpers import ROOT, code_blocks, made_up_result, plan_of

KEPT = ROOT / "tests/store/format-1"


@pytest.fixture
def toy(store):
    """Two trials of two candidates, of which the last has no result."""
    plan = plan_of(trials=2, candidates=2)
    store.create()
    store.sweeps.save(plan)
    runs = list(plan.runs())
    for run, best in zip(runs, [60, 90, 30], strict=False):
        correct = {"south/out": [0, best, 0], "north/in": [10, best - 5, 20]}
        store.runs.put(run.id, made_up_result(run, correct))
    return runs


def test_selections_name_the_checkpoint_and_show_holes(toy):
    sweep = dg.read_sweep("toy.toml")
    first, second = sweep.selections.to_dict("records")
    assert (first["run"], first["candidate"], first["step"]) == (toy[1].id, 1, 8)
    assert (first["value"], first["rule_score"]) == (0.85, pytest.approx(0.9 / 3))
    assert first["hparams.lr"] == toy[1].spec.hparams["lr"]
    assert second["trial"] == 1
    assert pd.isna([second["value"], second["step"], second["run"]]).all()
    assert list(sweep.runs["state"]) == ["done", "done", "done", "missing"]


def test_evaluations_have_every_split_and_step_and_join_the_selections(toy):
    sweep = dg.read_sweep("toy")
    assert len(sweep.evaluations) == 3 * 5 * 3
    target = sweep.evaluations.query("domain == 'north' and split == 'in'")
    assert list(target["value"]) == [0.1, 0.55, 0.2, 0.1, 0.85, 0.2, 0.1, 0.25, 0.2]
    assert list(sweep.selections.merge(target, on=["run", "step"])["value_y"]) == [0.85]


def test_a_sweep_without_results_has_every_column(toy, store):
    full = dg.read_sweep("toy").evaluations
    shutil.rmtree(store.root / "runs")
    sweep = dg.read_sweep("toy")
    assert list(sweep.evaluations) == list(full)
    assert sweep.evaluations.empty
    assert sweep.selections["step"].isna().all()


@pytest.mark.parametrize("metric", ["accuracy", "f1"])
def test_scores_are_the_tables_csv(dgbench, monkeypatch, metric):
    monkeypatch.setenv("DGBENCH_STORE", str(KEPT / "store"))
    text = dgbench("table", "kept", "--format", "csv", "--metric", metric).stdout
    scores = dg.read_sweep("kept", metric=metric).scores.dropna()
    expected = pd.read_csv(io.StringIO(text))
    assert list(scores) == list(expected)
    keys = list(scores)[:-1]
    assert scores.set_index(keys)["value"].to_dict() == pytest.approx(
        expected.set_index(keys)["value"].to_dict()
    )


def test_unknown_names_get_the_nearest_spelling():
    with pytest.raises(dg.InputError, match="Did you mean 'kept'"):
        dg.read_sweep("kep", store=KEPT / "store")
    with pytest.raises(dg.InputError, match="Did you mean 'oracle'"):
        dg.read_sweep("kept", store=KEPT / "store", rules="oracel")


def test_the_page_runs_and_names_every_column(toy):
    page = Path(ROOT, "docs/python.md").read_text(encoding="utf-8")
    names = {}
    block = code_blocks("docs/python.md", "python")[-1]
    exec(block.replace("clinics", "toy"), names)
    for frame in ("scores", "selections", "evaluations", "runs"):
        for column in getattr(names["sweep"], frame):
            assert f"`{re.sub(r'[.].*', '.NAME', column)}`" in page
