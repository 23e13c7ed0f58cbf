import os
import shutil
from pathlib import Path

import pytest

import dgbench as dg
from dgbench.sharing.comparison import is_same_sweep
from dgbench.store import Store
from dgbench.store.results import Failure
from tests.helpers import ROOT, plan_of
from tests.sharing.stores import contents, made_up, scores, trained, with_header


def merge(dgbench, source, *flags, into="ours", exits=0):
    return dgbench("store", "merge", source, "--store", into, *flags, exits=exits)


def test_two_classes_of_one_name_conflict_and_either_side_can_win(dgbench):
    trained("ours", 1), trained("theirs", -1)
    good, bad = (scores(dgbench, root, algorithm="Mine") for root in ("ours", "theirs"))
    assert min(good) > max(bad)
    ours, theirs = contents("ours"), contents("theirs")

    refusal = merge(dgbench, "theirs", exits=2).stderr
    assert "Mine on Blobs: different code made 2 results here and 2 there" in refusal
    assert "two different sweeps are named toy" in refusal
    assert "ERM" not in refusal
    assert "2 already here; 2 declined" in merge(dgbench, "theirs", "--keep", "ours").stdout
    assert contents("ours") == ours

    assert "2 of ours replaced" in merge(dgbench, "theirs", "--keep", "theirs").stdout
    assert scores(dgbench, "ours", algorithm="Mine") == bad
    assert set(ours.values()) <= set(contents("ours").values())
    assert contents("theirs") == theirs

    [aside] = Path("ours/replaced").iterdir()
    merge(dgbench, aside, "--keep", "theirs")
    assert scores(dgbench, "ours", algorithm="Mine") == good


def test_a_dispute_is_named_by_the_labels_of_the_sweep(dgbench):
    tables = '[dataset.wards]\nkind = "Blobs"\n[algorithm.usual]\nbase = "ERM"'
    plan = plan_of(algorithms=["usual"], datasets=["wards"], tables=tables)
    made_up("ours", 70, plan), made_up("theirs", 60, plan)
    assert "usual on wards: the same code gave other figures" in merge(dgbench, "theirs").stderr


def test_what_a_refined_sweep_keeps_does_not_make_it_another_sweep():
    row = "[algorithm.Both]\nbase = 'ERM'\nrefine = 'ensemble'"
    plans = [plan_of(row, algorithms=["Both"], keep=keep) for keep in ([], ["predictions"])]
    assert is_same_sweep(*plans)


def test_a_project_is_not_merged_but_its_store_is_named(dgbench):
    made_up("ada/results/store", 70)
    assert "Did you mean ada/results/store?" in merge(dgbench, "ada", exits=2).stderr


@pytest.mark.parametrize("keep", ["ours", "theirs"])
def test_a_row_is_never_filled_up_with_results_of_other_code(dgbench, keep):
    trained("ours", 1, without=[1]), trained("theirs", -1, name="other", without=[0])
    winner = scores(dgbench, keep, "toy" if keep == "ours" else "other", "Mine")
    assert "different code made 1 result here and 1" in merge(dgbench, "theirs", exits=2).stderr
    merge(dgbench, "theirs", "--keep", keep)
    assert scores(dgbench, "ours", algorithm="Mine") == winner
    assert len(scores(dgbench, "ours")) == 2


def test_halves_of_a_sweep_make_the_whole_and_a_result_beats_a_failure_or_damage(dgbench):
    runs = list((plan := plan_of(trials=4)).runs())
    ours, theirs = made_up("ours", 70, plan), made_up("theirs", 70, plan)
    theirs.runs.path(runs[0].id, "done").unlink()
    ours.runs.path(runs[1].id, "done").unlink()
    ours.runs.put(runs[1].id, Failure(error="no", traceback="", provenance={}))
    ours.runs.path(runs[2].id, "done").write_text("scribble")

    assert "Took 2 results; 1 already here." in merge(dgbench, "theirs").stdout
    assert scores(dgbench, "ours") == [0.7] * 4
    assert not ours.sweeps.plan("toy").merged
    aside = {file.name for file in contents(ours.runs.replaced)}
    assert aside == {"format.json", f"{runs[1].id}.failed.json", f"{runs[2].id}.done.jsonl"}
    before = contents("ours")
    assert merge(dgbench, "theirs").stdout == "Took 0 results; 3 already here.\n"
    assert contents("ours") == before


def test_other_figures_from_the_same_code_are_named_and_ours_stay(dgbench):
    made_up("ours", 70), made_up("theirs", 71)
    assert "the same code gave other figures in 1 run" in merge(dgbench, "theirs").stderr
    assert scores(dgbench, "ours") == [0.7]
    merge(dgbench, "theirs", "--keep", "theirs")
    assert scores(dgbench, "ours") == [0.71]


@pytest.mark.parametrize(
    ("keep", "tables"),
    [("ours", {"toy": 0.7, "TOY-theirs": 0.4}), ("theirs", {"TOY": 0.4, "toy-ours": 0.7})],
)
def test_the_sweep_that_loses_its_name_keeps_its_table(dgbench, keep, tables):
    made_up("ours", 70), made_up("theirs", 40, name="TOY", steps=13)
    assert "1 run only here, 1 only there" in merge(dgbench, "theirs", exits=2).stderr
    for _ in range(2):
        merge(dgbench, "theirs", "--keep", keep)
    dgbench("store", "prune", "--unused", "--yes", "--store", "ours")
    assert {
        name: scores(dgbench, "ours", name)[0] for name in Store("ours").sweeps.names()
    } == tables


def test_each_bad_file_is_named_and_the_rest_is_taken(dgbench):
    theirs = made_up("theirs", 70, trials=8)
    sound, *bad = (path for _, path in theirs.runs.files())
    bad[0].write_bytes(bad[0].read_bytes().replace(b"70", b"99"))
    bad[1].write_bytes(sound.read_bytes())
    bad[2].write_bytes(with_header(bad[2].read_bytes(), steps=[4]))
    bad[3].write_bytes(with_header(bad[3].read_bytes(), provenance={"seconds": "long"}))
    bad[4].write_bytes(with_header(bad[4].read_bytes(), sums=7))
    bad[5].write_bytes(b"")
    bad[6].unlink()
    os.mkfifo(bad[6])
    Path("theirs/sweeps/broken").mkdir()
    Path("theirs/sweeps/broken/plan.json").write_text("{")

    done = merge(dgbench, "theirs")
    assert done.stdout.startswith("Took 1 result; 8 bad files left out.")
    assert all(name in done.stderr for name in [*(file.name for file in bad), "broken/plan.json"])
    assert [path.name for _, path in Store("ours").runs.files()] == [sound.name]


def test_it_waits_for_a_launch_that_would_be_disturbed(dgbench):
    made_up("theirs", 70, plan := plan_of())
    (ours := Store("ours")).create()
    with ours.claims.acquire(next(plan.runs()).id):
        assert "a launch is training 1 run" in merge(dgbench, "theirs", exits=2).stderr
    ours.sweeps.save(other := plan_of(steps=13))
    lease = ours.sweeps.new_launch(other).enrol("launcher")
    assert "may still be running" in merge(dgbench, "theirs", "--keep", "theirs", exits=2).stderr
    lease.release()
    assert not ours.runs.states()


def test_what_is_no_other_store_is_refused(dgbench):
    made_up("ours", 70)
    Path("empty").mkdir()
    for source, cause in [("ours", "is this store"), ("empty", "not a store"), ("no", "no such")]:
        assert cause in merge(dgbench, source, exits=2).stderr


def test_a_released_store_merges_whole(dgbench):
    fixture = ROOT / "tests/store/format-1"
    merged = dg.merge_store(shutil.copytree(fixture / "store", "old"), "new")
    assert (merged.taken, merged.sweeps, merged.refused) == (4, ["kept"], [])
    table = dgbench("table", "kept", "--store", "new", "--format", "csv")
    assert table.stdout == (fixture / "table.csv").read_text()
