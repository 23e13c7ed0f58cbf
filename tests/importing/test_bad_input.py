"""Damaged and ragged sweeps. A score of 0.99 is one that must not be reported."""

import math
from pathlib import Path

import pytest

import dgbench as dg
from dgbench.importing import assembly, scan
from tests.importing.sweeps import records, run, scores, write

GOOD = {"1_out": [0.1, 0.7, 0.6], "0_in": [0.11, 0.12, 0.13]}
TEMPTING = {"1_out": 1.0, "0_out": 1.0, "0_in": 0.99}


def assert_good():
    assert (scores(), scores("oracle")) == ({"env0": 0.12}, {"env0": 0.13})


def notes(store):
    [dataset] = store.sweeps.plan("old").datasets
    return " ".join([*dataset.table_notes, *(n for a in dataset.algorithms for n in a.notes)])


@pytest.mark.parametrize(
    "line",
    [
        records(TEMPTING)[0][:-40],
        "\0" * 50,
        "[1, 2]\n",
        '{"args": {}, "step": 300}\n',
        "[" * 5000 + "\n",
        records(TEMPTING, held_out=(7,))[0],
        records(TEMPTING, trial_seed=None)[0],
    ],
    ids=range(7),
)
def test_a_bad_line_is_skipped_and_counted(bring_in, store, line):
    write([*records(GOOD), line])
    assert "results.jsonl:4" in bring_in().stderr
    assert_good()
    assert "damaged lines, skipped: 1" in notes(store)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.rstrip(),
        lambda text: text.replace('"step": 100', '"step": 100.0'),
        lambda text: text.replace("\n", "\n\n"),
        lambda text: "".join(reversed(text.splitlines(keepends=True))),
    ],
)
def test_a_file_that_was_saved_again_reads_the_same(bring_in, resave):
    write([resave("".join(records(GOOD)))])
    assert "Warning" not in bring_in().stderr
    assert_good()


@pytest.mark.parametrize(
    "lines",
    [
        [*records(TEMPTING)[:2], *records(GOOD)],
        [*records(TEMPTING), *records(GOOD)],
        [records(TEMPTING)[0], records(TEMPTING)[1][:90], *records(GOOD)],
        [*records(GOOD), *records(TEMPTING)[:2]],
    ],
    ids=["after a crash", "after the end", "onto a cut-off line", "and died"],
)
def test_of_a_restarted_run_the_last_whole_attempt_counts(bring_in, lines):
    write(lines)
    assert "restarted runs, of which one attempt counts: 1" in bring_in().stderr
    assert_good()
    assert set(dg.read_sweep("old").evaluations["step"]) == {1, 101, 201}


def test_a_resumed_run_keeps_its_earlier_steps(bring_in):
    write([records(GOOD)[0], records(TEMPTING)[1], *records(GOOD)[1:]])
    assert "repeated steps" in bring_in().stderr
    assert_good()


def test_runs_that_shared_a_folder_are_told_apart(bring_in):
    write([*records(TEMPTING, algorithm="IRM")[:2], *records(GOOD)])
    bring_in()
    assert scores(by="algorithm") == {"ERM": 0.12, "IRM": None}


@pytest.mark.parametrize("steps", [None, 201])
@pytest.mark.parametrize("fault", ["no done", "no done yet", "cut off"])
def test_an_unfinished_run_leaves_a_hole_unless_excused(bring_in, dgbench, store, fault, steps):
    run(GOOD, steps=steps)
    lines = records(TEMPTING, candidate=1, steps=steps)
    lines = {"no done": lines, "no done yet": lines[:1], "cut off": [*lines[:2], lines[2][:50]]}
    folder = write(lines[fault], done=fault == "cut off")
    assert "lacks 1 run" in bring_in().stderr
    assert scores() == {"env0": None}
    assert dgbench.json("sweep", "status", "old")["failed"] == 1
    assert str(folder) in dgbench("sweep", "logs", "old").stdout
    bring_in("--allow-missing")
    assert_good()
    assert "the rules chose without 1 run" in notes(store)
    assert list(dg.read_sweep("old").runs["state"]) == ["done", "missing"]
    assert "0.99" not in dgbench("table", "old", "--format", "csv").stdout


def test_without_done_takes_only_runs_that_reached_the_end(bring_in):
    run(GOOD, done=False)
    write(records(TEMPTING, candidate=1)[:2], done=False)
    assert "--without-done" in bring_in(exits=2).stderr
    bring_in("--without-done", "--allow-missing")
    assert_good()


def test_a_nan_loss_competes_and_a_nan_accuracy_does_not(bring_in):
    run(GOOD, logged={"loss": math.nan, "penalty": math.inf})
    run(TEMPTING | {"1_out": [math.nan, None, 97.0], "0_out": math.nan}, candidate=1)
    said = bring_in().stderr
    assert "still compete: 1" in said
    assert "left out: 1" in said
    assert_good()


def test_a_nan_on_the_target_is_a_hole_and_not_the_next_best(bring_in):
    run(GOOD | {"0_in": [0.99, math.nan, 0.99]})
    bring_in()
    assert scores() == {"env0": None}


def test_strays_are_counted_and_pickles_are_not_opened(bring_in):
    (run(GOOD) / "model.pkl").write_bytes(b"not a pickle")
    Path("sweep/results.txt").write_text("a report")
    Path("sweep/link").symlink_to("nowhere")
    Path("sweep/queued").mkdir()
    Path("sweep/plots").mkdir()
    Path("sweep/plots/a.png").touch()
    write([])
    run(TEMPTING, held_out=(0, 1, 2), domains=4)
    said = bring_in().stderr
    for words in ["ignored: 3", "readable record, skipped: 2", "which no rule uses: 1"]:
        assert words in said
    assert_good()


def test_of_duplicates_one_counts_whatever_their_scores(bring_in):
    run(TEMPTING, done=False)
    run(TEMPTING, seed=5)
    run(GOOD)
    run(GOOD, data_dir="elsewhere")
    said = bring_in().stderr
    assert "counted once: 1" in said
    assert "trial and candidate, not used: 1" in said
    assert_good()


def test_second_phase_lines_are_no_restart(bring_in):
    write([*records(GOOD), *(line.replace('"env', '"fd_env') for line in records(TEMPTING))])
    assert "all data, skipped: 3" in bring_in().stderr
    assert_good()


def test_a_folder_without_runs_is_bad_input_and_makes_no_store(bring_in, store):
    Path("sweep").mkdir()
    assert "no runs to import" in bring_in(exits=2).stderr
    run(sweep="sweep/inner")
    assert "runs in sweep/inner" in bring_in(exits=2).stderr
    bring_in(sweep="nowhere", exits=2)
    assert not store.root.exists()


def test_missing_trials_and_targets_are_holes_and_fewer_candidates_are_not(
    bring_in, dgbench, store
):
    for trial in (3, 7):
        run(GOOD, trial=trial)
        run(GOOD, trial=trial, held_out=(1,))
    run(GOOD, trial=7, algorithm="IRM")
    run(GOOD, trial=7, algorithm="IRM", candidate=4)
    bring_in()
    frame = dg.read_sweep("old", rules="oracle").scores.dropna()
    assert frame[["algorithm", "target", "trial"]].to_numpy().tolist() == [
        *(["ERM", target, trial] for target in ("env0", "env1") for trial in (0, 1)),
        ["IRM", "env0", 1],
    ]
    assert "4 missing" in dgbench("sweep", "status", "old").stdout
    for words in ["holds out env2", "trial_seed 3, 7", "No run has the trial_seed 3", "in pairs"]:
        assert words in notes(store)
    assert "sweep launch" not in dgbench("table", "old").stdout


def test_a_trial_without_a_finished_run_is_left_out(bring_in):
    run(GOOD)
    run(TEMPTING, trial=1, done=False)
    assert "done file, not used: 1" in bring_in().stderr
    assert_good()


def test_two_domains_leave_none_to_leave_out(bring_in, store):
    run(domains=2, dataset="Two")
    for held_out in [(0,), (0, 1), (0, 2)]:
        run(held_out=held_out)
    assert "no table needs, not used: 2" in bring_in().stderr
    assert list(store.sweeps.plan("old").rules) == ["training-domain", "oracle"]
    assert "leave-one-domain-out" in bring_in("--dataset", "toy").stdout


def test_the_limits(bring_in, monkeypatch):
    run()
    run(candidate=1)
    monkeypatch.setattr(assembly, "MAX_RUNS", 1)
    assert "in parts" in bring_in(exits=2).stderr
    monkeypatch.setattr(scan, "MAX_FILE_BYTES", 10)
    assert "too large, skipped: 2" in bring_in(exits=2).stderr
