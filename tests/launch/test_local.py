"""Launches that go through real submitit workers and are left to finish."""

import importlib.metadata
import json
import os
import sys
from pathlib import Path

import pytest
import torch

from dgbench.launch.local.slots import local_slots
from dgbench.launch.worker_pool import Slot
from dgbench.store import Store
from tests.helpers import TOYS, assert_same_evaluations, plan_of, train_into, write_sweep


def result_files(store):
    return {file.name: file.stat().st_mtime_ns for file in store.root.glob("runs/*/*")}


@pytest.mark.unforked
def test_a_sweep_trains_once_and_grows_by_its_new_runs_alone(dgbench, store, start_forking):
    Path("numpy.py").write_text("raise ImportError('the working directory shadows a library')")
    keys = {"algorithms": ["ERM", "Stateful"], "trials": 2, "candidates": 2}
    first = dgbench("sweep", "launch", write_sweep(**keys), "--workers", 2, "--device", "cpu")
    assert "8 runs, 0 done, 8 to train with 2 workers" in first.stderr
    assert first.stdout == dgbench("table", "toy").stdout
    assert not store.claims.begun()
    trained, scores = result_files(store), dgbench("table", "toy", "--format", "csv").stdout

    again = dgbench("sweep", "launch", "toy")
    assert "8 done, nothing to train" in again.stderr
    assert (again.stdout, result_files(store)) == (first.stdout, trained)

    start_forking()
    write_sweep(algorithms=["CORAL", "ERM", "Stateful"], trials=3, candidates=2)
    assert "18 runs, 8 done, 10 new" in dgbench("sweep", "plan", "toy.toml").stdout
    assert "Trained 10 runs" in dgbench("sweep", "launch", "toy.toml", "--workers", 1).stderr
    assert result_files(store).items() > trained.items()
    grown = dgbench("table", "toy", "--format", "csv").stdout
    assert set(grown.splitlines()) > set(scores.splitlines())

    # What a worker trained before a run has no bearing on it.
    alone, plan = Store("alone"), plan_of(**keys)
    train_into(alone, plan)
    for run in plan.runs():
        assert_same_evaluations(store.runs.result(run.id), alone.runs.result(run.id))
    provenance = store.runs.result(run.id).provenance
    assert (provenance["device"], provenance["threads"]) == ("cpu", 1)
    assert provenance["versions"]["torch"] == importlib.metadata.version("torch")


def test_a_failure_stops_no_other_run_and_the_next_launch_retries_it(dgbench, store, monkeypatch):
    monkeypatch.setenv("TOY_CURE", str(Path("cure").absolute()))
    tables = "[hparams]\nhow = ['raise', 'exit', 'nan']"
    sweep = write_sweep(tables, algorithms=["Faulty", "ERM"], checkpoint_seconds=0)
    launch = dgbench("sweep", "launch", sweep, "--workers", 1, exits=1)
    assert "Faulty has 2 failed runs" in launch.stdout
    where = launch.stderr.split("traceback is in ")[1].splitlines()[0]
    assert 'raise RuntimeError("the toy broke")' in json.loads(Path(where).read_text())["traceback"]
    status = dgbench.json("sweep", "status", "toy")
    counts = {"done": 2, "running": 0, "pending": 0, "failed": 2, "diverged": 1, "total": 4}
    assert status.items() >= counts.items()
    errors = sorted(cause["error"] for cause in status["failures"])
    assert errors == ["RuntimeError: the toy broke", "SystemExit: 0"]
    logs = dgbench("sweep", "logs", "toy").stdout
    assert "RuntimeError: the toy broke" in logs
    assert "SystemExit" in logs
    assert "ERM on Blobs" in dgbench("sweep", "logs", "toy", "--workers").stdout

    Path("cure").touch()
    retry = dgbench("sweep", "launch", "toy", "--workers", 1)
    assert "Trained 2 runs" in retry.stderr  # the diverged one is a result
    assert retry.stderr.count("resumed from step 6") == 2
    assert sorted(store.runs.states().values()) == ["diverged", "done", "done", "done"]


def test_a_run_that_keeps_killing_its_worker_is_set_aside(dgbench):
    sweep = write_sweep("[hparams]\nhow = 'segfault'", algorithms=["Faulty", "ERM"])
    launch = dgbench("sweep", "launch", sweep, "--workers", 1, exits=1)
    assert launch.stderr.count("its worker died;") == 3
    status = dgbench.json("sweep", "status", "toy")
    assert (status["done"], status["failed"]) == (1, 1)
    assert "Segmentation fault" in dgbench("sweep", "logs", "toy").stdout


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("raise OSError('not here')", "not here"), ("os._exit(1)", "without taking a run")],
)
def test_workers_that_cannot_start_end_the_launch_with_the_cause(dgbench, fault, cause):
    code = f"\nif 'SUBMITIT_FOLDER' in os.environ: {fault}\n"
    Path("mine.py").write_text(f"import os{code}{TOYS.read_text()}")
    launch = dgbench("sweep", "launch", write_sweep(plugins=["mine.py"]), "--workers", 1, exits=1)
    assert cause in launch.stderr
    assert dgbench.json("sweep", "status", "toy")["pending"] == 1


def test_changed_source_is_reported_and_rerun_trains_that_algorithm_again(dgbench, store):
    Path("mine.py").write_text(TOYS.read_text())
    train_into(store, plan_of(algorithms=["ERM", "Plain"], plugins=["mine.py"]))
    before = result_files(store)
    Path("mine.py").write_text(TOYS.read_text().replace("return F.cross", "return -F.cross"))
    launch = dgbench("sweep", "launch", "toy.toml")
    assert "1 run of Plain came from another version of the algorithm Plain" in launch.stderr
    assert "--rerun Plain" in launch.stderr
    assert "--rerun Plain" in launch.stdout
    assert result_files(store) == before

    assert (
        "Did you mean 'Plain'?"
        in dgbench("sweep", "launch", "toy", "--rerun", "Plan", exits=2).stderr
    )
    rerun = dgbench("sweep", "launch", "toy.toml", "--rerun", "plain")
    assert "Trained 1 run." in rerun.stderr
    assert "source" not in rerun.output
    assert len(result_files(store).items() & before.items()) == 1
    assert len(list(store.root.glob("replaced/*.done.jsonl"))) == 1


def test_a_damaged_or_misplaced_result_is_not_done_and_is_trained_again(dgbench, store):
    train_into(store, plan_of(trials=4))
    table = dgbench("table", "toy").stdout
    cut, misplaced, renamed, sound = store.root.glob("runs/*/*")
    cut.write_bytes(cut.read_bytes()[:-40])
    misplaced.write_bytes(sound.read_bytes())
    renamed = renamed.rename(renamed.with_name(renamed.name.replace("done", "diverged")))
    bad = {file: file.read_bytes() for file in (cut, misplaced, renamed)}

    status = dgbench.json("sweep", "status", "toy")
    assert (status["done"], status["pending"]) == (1, 3)
    assert dgbench("sweep", "status", "toy").stdout.count("its result is damaged") == 3
    assert "4 runs, 1 done, 3 new" in dgbench("sweep", "plan", "toy").stdout
    assert "3 damaged runs" in dgbench("table", "toy").stdout

    launch = dgbench("sweep", "launch", "toy", "--workers", 1)
    assert all(f"{file} is damaged" in launch.stderr for file in bad)
    assert f"another run, {sound.name[:20]}" in launch.stderr
    assert launch.stdout == table
    assert {file.read_bytes() for file in store.runs.replaced.iterdir()} == set(bad.values())


def test_on_windows_it_says_that_wsl_is_needed(dgbench, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert "WSL" in dgbench("sweep", "launch", "quickstart", exits=2).stderr


@pytest.mark.parametrize(("folder", "cause"), [("a%j", "pattern"), ("toy.toml/x", "cannot be")])
def test_an_unusable_store_is_refused(dgbench, folder, cause):
    assert cause in dgbench("sweep", "launch", write_sweep(), "--store", folder, exits=2).stderr


def test_workers_are_dealt_the_launchers_own_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "6, 7")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_arch_list", list)
    assert local_slots("auto", None, 1) == [Slot("cuda", "6"), Slot("cuda", "7")]
    assert [slot.gpu for slot in local_slots("cuda", 3, 1)] == ["6", "7", "6"]


def test_by_default_the_workers_fill_the_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert [len(local_slots("cpu", None, threads)) for threads in (1, 3, 16)] == [8, 2, 1]


@pytest.mark.unforked
def test_a_worker_gets_its_gpu_despite_local_executor(dgbench, monkeypatch):
    monkeypatch.setattr("dgbench.launch.local.slots.local_slots", lambda *_: [Slot("cpu", "GPU-7")])
    spy = "\nPath(f'seen-{os.environ.get(\"CUDA_VISIBLE_DEVICES\")}').touch()\n"
    Path("mine.py").write_text(TOYS.read_text() + spy)
    dgbench("sweep", "launch", write_sweep(plugins=["mine.py"]))
    assert Path("seen-GPU-7").exists()


def test_a_finished_run_is_trained_again_for_its_weights(dgbench, store):
    train_into(store, plan_of(algorithms=["Stateful"], keep=[]))
    said = dgbench("sweep", "launch", "toy.toml", "--set", 'keep=["weights"]', "--workers", 1)
    assert said.stderr.startswith("1 finished run of Stateful will be trained again")
    assert "Trained 1 run." in said.stderr
    assert len(list(store.root.glob("kept/*/*.weights-*"))) == 1
