import itertools
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import dgbench as dg
from dgbench.launch.prepare import prepare, runs_to_train
from dgbench.launch.slurm import allocation
from dgbench.launch.status import statuses
from dgbench.store import Store
from dgbench.store.lease import Holder
from dgbench.store.owed import as_seen_by
from dgbench.training.run_builder import RunBuilder
from tests import helpers
from tests.helpers import assert_same_evaluations, refine_into, train_into, wait_for
from tests.refining.sweeps import TOYS, plan_of, run_of


def launch(dgbench, *arguments, workers=1, exits=0):
    return dgbench("sweep", "launch", "toy.toml", "--workers", workers, *arguments, exits=exits)


def left_after_preparing(plan, store, rerun=()):
    return [run.algorithm.label for run in prepare(plan, store, rerun, print).runs]


def test_adding_an_ensemble_to_a_finished_sweep_trains_nothing(dgbench, store):
    train_into(store, plan_of({}, listed=["ERM"], trials=2))
    plan = plan_of({"ERM ensemble": "ensemble"}, listed=["ERM"], trials=2)
    trained = {path: path.read_bytes() for _, path in store.runs.files()}
    assert "refined with no training" in dgbench("sweep", "plan", "toy.toml").stdout
    done = launch(dgbench)
    assert "8 runs, 6 done, nothing to train, 2 to refine" in done.stderr
    assert all(path.read_bytes() == content for path, content in trained.items())
    assert "nequal" not in done.stdout

    sweep, expected = dg.read_sweep("toy"), []
    for run in plan.own_runs(["ERM ensemble"]):
        total = 0
        for parent in run.parents:
            frame = sweep.predictions(parent.id).query("domain == 'north' and split == 'in'")
            total += np.log(frame[["p_cat", "p_dog", "p_eel"]].to_numpy())
        answers = np.array(["cat", "dog", "eel"])[total.argmax(axis=1)]
        expected.append(np.mean(answers == frame["label"].to_numpy()))
    scores = sweep.scores.query("algorithm == 'ERM ensemble'")
    assert list(scores["value"]) == pytest.approx(expected)

    cost = dgbench("table", "toy", "--show", "cost").stdout.splitlines()
    assert [line.split("|")[-2].strip() for line in cost if "| ERM" in line] == ["1", "3"]
    fewer = dgbench("table", "toy", "--candidates", 2).stdout
    assert "ERM ensemble has 2 missing runs" in fewer
    assert "--set candidates=2" in fewer

    dgbench("store", "pack", "toy", "--out", "toy.zip")
    dgbench("store", "merge", "toy.zip", "--store", "other")
    tables = [dgbench("table", "toy", "--store", root).stdout for root in (store.root, "other")]
    assert tables[0] == tables[1]


def test_a_base_is_trained_for_its_files_only_while_a_refined_run_has_to_read_them(dgbench, store):
    rows, tables = {"E": "ensemble", "M": "Mean"}, "[hparams]\nwidth = 4\nlr = [0.01, 0.1]"
    train_into(store, plan_of(rows, tables, candidates=1))
    copies = (Store(f"copy-{n}") for n in itertools.count())

    def left(*deleted, rerun=(), damaged=(), **keys):
        """What a launch would make, once these files of the first parent and second are gone."""
        plan, copy = plan_of(rows, tables, candidates=1, **keys), next(copies)
        shutil.copytree(store.root, copy.root)
        for parent, kind in zip(run_of(plan, "E").parents, deleted, strict=False):
            next(copy.root.glob(f"kept/*/{parent.id}.{kind}*")).unlink()
        for label in damaged:
            copy.runs.path(run_of(plan, label).id, "done").write_text("{")
        planned = runs_to_train(plan, copy, rerun)
        if not rerun:
            assert [each.run for each in statuses(plan, copy) if each.state != "done"] == planned
        assert prepare(plan, copy, rerun, print).runs == planned
        seen = as_seen_by(plan, copy).runs
        assert [run for run in plan.runs() if not seen.state(run.id)] == planned
        assert [run for run in plan.runs() if run.id not in seen.states()] == planned
        return [run.algorithm.label for run in planned]

    assert left("weights", "predictions") == []
    assert left("weights", rerun=["E"]) == ["E"]
    assert left("weights", damaged=["M"]) == ["ERM", "E", "M"]
    assert left("weights", keep=["weights"]) == ["ERM", "E", "M"]
    # The first parent's training outdates E, which then needs the second's predictions.
    assert left("weights", "predictions", rerun=["M"]) == ["ERM", "ERM", "E", "M"]

    plan_of(rows, tables, candidates=1)
    shutil.rmtree(store.root / "kept")
    assert "4 runs, 4 done, nothing to train" in launch(dgbench).stderr


def test_a_failed_parent_fails_its_children_and_both_are_retried(dgbench, store, monkeypatch):
    monkeypatch.setenv("TOY_CURE", str(Path("cure").absolute()))
    plan = plan_of({"C": "Centred"}, "[hparams]\nat = [6, 99]", base="Faulty", candidates=1)
    failed = launch(dgbench, workers=2, exits=1)
    assert "a run of Faulty, which it refines, has failed" in failed.stderr
    assert [store.runs.state(run.id) for run in plan.runs()] == ["failed", "done", "failed"]
    Path("cure").touch()
    done = launch(dgbench)
    assert "Trained 1 run, and refined 1." in done.stderr
    assert "† Transductive: C." in done.stdout


@pytest.mark.parametrize(("at", "state", "steps"), [("[1, 6]", "done", [12]), (1, "diverged", [])])
def test_a_diverged_parent_counts_if_it_has_a_checkpoint(dgbench, store, at, state, steps):
    tables = f"[hparams]\nhow = 'nan'\nat = {at}"
    plan = plan_of({"E": "ensemble"}, tables, base="Faulty", candidates=1, keep=["predictions"])
    train_into(store, plan)
    result = store.runs.result(run_of(plan, "E").id)
    assert (result.state, result.steps) == (state, steps)
    assert list(result.provenance["members"].values()) == [4] * len(steps)
    assert "E leaves out 1 run" in dgbench("table", "toy").stdout
    assert left_after_preparing(plan, store) == []


def test_a_killed_refinement_goes_on_from_the_splits_that_it_had(dgbench, store):
    plan = plan_of({"M": "Mortal"}, candidates=1, checkpoint_seconds=0)
    assert "its worker died" in launch(dgbench).stderr
    assert len(Path("batches").read_text()) == 2 * 5 + 1  # each split's first batch is repeated
    train_into(alone := Store("alone"), plan)
    assert_same_evaluations(*(each.runs.result(run_of(plan, "M").id) for each in (store, alone)))


def test_asked_to_stop_it_saves_and_a_damaged_checkpoint_is_not_read(dgbench, store):
    train_into(store, plan := plan_of({"P": "Prior"}, candidates=1))
    run, builder = run_of(plan, "P"), RunBuilder(plan, torch.device("cpu"))
    before, batches = store.runs.result(run.id), itertools.count()
    store.runs.path(run.id, "done").unlink()
    event = refine_into(store, run, builder, lambda: next(batches) >= 4)
    assert (event.kind, event.text) == ("left", "saved after 2 of its splits")
    assert dgbench("sweep", "logs", "toy", "--run", run.id).stdout.splitlines() == [
        f"{run}: paused; the next launch goes on from the splits that it has predicted",
        f"It refines: {run.parents[0].id}",
    ]
    [checkpoint] = store.root.rglob("checkpoint.pt")
    number = torch.load(checkpoint)["logits"][0].numpy().tobytes()[:4]
    checkpoint.write_bytes(checkpoint.read_bytes().replace(number, b"\0\0\x80\x4f"))
    assert refine_into(store, run, builder).kind == "done"
    assert_same_evaluations(store.runs.result(run.id), before)


def test_a_refined_run_goes_stale_with_its_parents(dgbench, store):
    files = [shutil.copy(helpers.TOYS, "bases.py"), shutil.copy(TOYS, "mine.py")]
    plan = plan_of({"C": "Centred"}, base="Plain", candidates=2, plugins=files)

    def table_after_editing(file, old, new):
        Path(file).write_text(Path(file).read_text().replace(old, new))
        return dgbench("table", "toy").stdout

    train_into(store, plan)
    edit = "return self.model(x) - self.mean", "return -self.mean + self.model(x)"
    assert "--rerun C" in table_after_editing("mine.py", *edit)
    assert left_after_preparing(plan, store, ["C"]) == ["C"]

    train_into(store, plan := plan_of({"C": "Centred"}, base="Plain", candidates=2, plugins=files))
    assert "OUTDATED" not in dgbench("table", "toy").stdout
    edit = "return F.cross_entropy(self(batch.x), batch.y)", "return self(batch.x).mean()"
    assert "--rerun Plain" in table_after_editing("bases.py", *edit)
    dgbench("store", "pack", "toy", "--out", "toy.zip")
    for name, source in [("packed", "toy.zip"), ("copied", store.root)]:
        dgbench("store", "merge", source, "--store", name)
        assert "OUTDATED: C" in dgbench("table", "toy", "--store", name).stdout

    # Another sweep trains the parents again.
    train_into(store, plan_of({}, listed=["Plain"], candidates=2, plugins=files, name="other"))
    assert "the runs of Plain that it refines" in dgbench("table", "toy").stdout
    assert dgbench.json("sweep", "status", "toy")["pending"] == 1
    assert left_after_preparing(plan, store) == ["C"]
    train_into(store, plan)
    assert left_after_preparing(plan, store, ["Plain"]) == ["Plain", "Plain", "C"]


def test_one_job_waits_for_a_parent_that_another_launch_has(store, monkeypatch):
    for name, value in [("_TICK_SECONDS", 0.02), ("CLUSTER_POLL_SECONDS", 0.02)]:
        monkeypatch.setattr(allocation, name, value)
    monkeypatch.setattr(allocation._JobSupervisor, "_start", lambda *_: 1 / 0)
    store.create()
    parent, child = (plan := plan_of({"E": "ensemble"}, candidates=1)).runs()
    folder = str(store.sweeps.new_launch(plan).folder)
    job = allocation.Allocation(
        store_root=str(store.root),
        launch_folder=folder,
        job_name="name",
        device="cpu",
        gpus=0,
        workers=1,
        warning_seconds=0,
    )
    first, second = (allocation._JobSupervisor(job, name, "") for name in ("7_1", "7_2"))
    started = []
    first._pool.start_workers = lambda n: n > 0 and (started.append(n), first._signals.add(1))
    with store.claims.acquire(parent.id, Holder.this_process("another", "worker")):
        (thread := threading.Thread(target=first._keep_workers_going, daemon=True)).start()
        wait_for(lambda: store.claims.is_held(child.id), seconds=30)
        second._keep_workers_going()  # it returns, and starts no worker
        assert (thread.is_alive(), started) == (True, [])
        train_into(elsewhere := Store("elsewhere"), plan)
        store.runs.put(parent.id, elsewhere.runs.result(parent.id))
    thread.join(30)
    assert started == [1]


def test_a_class_from_python_refines(store):
    class Reversed(dg.Refinement):
        needs = "predictions"

        def forward(self, x):
            return -self.model(x)

    keys = {"datasets": ["Blobs"], "targets": ["north"], "trials": 1, "candidates": 1}
    keys |= {"algorithms": ["R"], "algorithm": {"R": {"base": "ERM", "refine": Reversed}}}
    sweep = dg.launch_sweep(keys | {"plugins": [helpers.TOYS]}, name="toy", workers=1)
    parent, child = store.sweeps.plan("toy").runs()
    least = sweep.predictions(parent.id)[["p_cat", "p_dog", "p_eel"]].idxmin(axis=1).str[2:]
    assert list(sweep.predictions(child.id)["prediction"]) == list(least)
