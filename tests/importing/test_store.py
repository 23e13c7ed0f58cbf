"""An imported sweep among the others: names, importing again, and the other commands."""

import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT, write_sweep
from tests.importing.sweeps import run, scores


def test_two_imports_with_the_same_settings_keep_their_own_results(bring_in):
    run({"0_in": 0.1})
    run({"0_in": 0.2}, sweep="other")
    bring_in()
    bring_in(sweep="other", name="new")
    assert (scores(), scores(name="new")) == ({"env0": 0.1}, {"env0": 0.2})


def test_importing_again_repairs_adds_and_loses_nothing(bring_in, store):
    first = run({"0_in": 0.1})
    bring_in()
    [(_, file)] = store.runs.files()
    file.write_text("damaged")
    bring_in()
    assert scores() == {"env0": 0.1}
    run({"0_in": 0.2}, candidate=1)
    bring_in()
    assert (store.sweeps.names(), scores()) == (["old"], {"env0": 0.2})
    shutil.rmtree("sweep")
    run({"0_in": 0.3}, sweep=first.parent)
    assert "kept as old-earlier-1" in bring_in().stderr
    assert (scores(), scores(name="old-earlier-1")) == ({"env0": 0.3}, {"env0": 0.2})


def test_several_folders_and_a_single_runs_folder(dgbench):
    run({"0_in": 0.1})
    alone = run({"0_in": 0.2}, sweep="other", algorithm="Mine")
    dgbench("import", "domainbed", "sweep", alone, "sweep", "--name", "old")
    assert scores(by="algorithm") == {"ERM": 0.1, "Mine": 0.2}


@pytest.mark.parametrize("name", ["KEPT", "quickstart", "", "a/b", "a.toml"])
def test_a_name_that_is_taken_or_unusable_is_refused(bring_in, store, name):
    shutil.copytree(ROOT / "tests/store/format-1/store", store.root)
    run()
    assert "--name" in bring_in(name=name, exits=2).stderr
    assert store.sweeps.names() == ["kept"]
    assert store.sweeps.plan("kept").imported_from is None


def test_nothing_trains_or_replaces_it(bring_in, dgbench, store):
    run()
    bring_in()
    [listed], before = dgbench.json("sweep", "plan", "old"), store.sweeps.plan("old")
    for command in [
        ["sweep", "launch", "old"],
        ["sweep", "launch", write_sweep(name="Old")],
        ["sweep", "plan", "old", "--set", "trials=2"],
        ["run", "--sweep", "old", "--id", listed["id"]],
        ["table", "Old.toml"],
    ]:
        assert "imported from DomainBed" in dgbench(*command, exits=2).stderr
    refine = ["--set", "algorithm.E={base = 'ERM', refine = 'ensemble'}"]
    for verb in ("plan", "launch"):
        assert "cannot be refined" in dgbench("sweep", verb, "old", *refine, exits=2).stderr
    assert store.sweeps.plan("old") == before
    assert "Nothing was running" in dgbench("sweep", "cancel", "old").stdout
    assert "1 done, 0 missing" in dgbench("sweep", "status", "old").stdout
    assert "loss" in dgbench("sweep", "logs", "old", "--run", listed["id"]).stdout


def test_prune_deletes_imported_results_only_when_told_to(bring_in, dgbench, store):
    run()
    bring_in()
    dgbench("store", "prune", "--unused", "--imported", "--yes")
    said = dgbench("store", "prune", "--forget", "old", "--unused", "--yes").stderr
    assert "--imported" in said
    assert len(store.runs.states()) == 1
    dgbench("store", "prune", "--imported", "--yes")
    assert not store.runs.states()


def test_importing_and_reading_need_no_torch():
    run()
    script = (
        "import sys, dgbench, dgbench.cli\n"
        "for words in ['import domainbed sweep --name old', 'sweep plan old']:\n"
        "    dgbench.cli.main(words.split(), standalone_mode=False)\n"
        "sweep = dgbench.read_sweep('old')\n"
        "assert len(sweep.scores) and len(sweep.evaluations) and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
