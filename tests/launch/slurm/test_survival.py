"""Sweeps on a real cluster that is doing its worst. It has 4 CPUs, and arrays of at most 10."""

import os
import signal
from collections import Counter
from pathlib import Path

import pytest

from tests.helpers import assert_same_as_undisturbed, events, ledger, plan_of, wait_for
from tests.launch.slurm.conftest import slurm

pytestmark = [pytest.mark.slurm, pytest.mark.usefixtures("keeping_ledger")]

STEPS = 30
LAUNCH = ("sweep", "launch", "toy.toml", "--on", "slurm")


@pytest.fixture(autouse=True)
def _slowly(monkeypatch):
    monkeypatch.setenv("TOY_SECONDS", "2")


def slow_plan(settings="", **keys):
    """A job for each run, and four runs to a trial. Two run at once, on the cluster's two GPUs."""
    keys = {"algorithms": ["Slow"], "steps": STEPS, "trials": 1, "targets": None} | keys
    return plan_of(f"[slurm]\ngpus = 1\nmax_jobs = 12\n{settings}", **keys)


def new_workers(number, known=()):
    """Waits until this many workers that are not `known` have each made two steps."""

    def at_work():
        steps = Counter(worker for worker, _ in ledger() if worker not in known)
        workers = [worker for worker, made in steps.items() if made >= 2]
        return workers if len(workers) >= number else None

    return wait_for(at_work, seconds=240, pause=0.1)


def everyone():
    return {worker for worker, _ in ledger()}


def assert_complete(dgbench, store, plan, lost_steps=0):
    runs = list(plan.runs())
    assert len(ledger()) <= len(runs) * plan.datasets[0].steps + lost_steps
    recorded = [event["run_id"] for event in events(store) if event["kind"] == "done"]
    assert sorted(recorded) == sorted(run.id for run in runs)
    assert any(store.runs.result(run.id).provenance["resumed_at"] for run in runs)
    assert_same_as_undisturbed(dgbench, store, plan)


def test_wait_finishes_after_every_job_is_cancelled(dgbench, store, cluster):
    plan = slow_plan(trials=3)
    launcher = dgbench.start(*LAUNCH, "--wait")
    new_workers(2)
    first = cluster.jobs()
    assert sorted(Counter(job.partition("_")[0] for job in first).values()) == [2, 10]
    slurm("scancel", *first)
    wait_for(lambda: [event["kind"] for event in events(store)].count("left") == 2)
    Path("hurry").touch()
    table, said = launcher.communicate(timeout=240)
    assert launcher.returncode == 0, said
    assert "in place of lost" in said
    assert table == dgbench("table", "toy").stdout
    assert_complete(dgbench, store, plan)


def test_unwatched_jobs_outlive_a_killed_worker_a_requeue_and_a_preemption(dgbench, store, cluster):
    plan = slow_plan(checkpoint_seconds=0, steps=100)
    Path("parents").mkdir()
    dgbench(*LAUNCH)
    victim, _ = new_workers(2)
    running = cluster.jobs("RUNNING")
    os.kill(victim, signal.SIGKILL)
    new_workers(1, known=everyone())
    assert cluster.jobs("RUNNING") == running  # it was replaced within its job

    # The signal that warns of a time limit moves that task, and no sibling.
    # It is sent by hand, since scancel --signal reports an error for a task of a pending array.
    holder = next(iter(store.claims.active().values())).holder
    warned, [sibling], known = holder.job, running.keys() - {holder.job}, everyone()
    parents = dict(map(int, file.name.split()) for file in Path("parents").iterdir())
    os.kill(parents[holder.pid], signal.SIGUSR2)
    wait_for(lambda: cluster.restarts(warned) == 1, pause=0.5)
    assert Counter(map(cluster.restarts, cluster.jobs())) == {0: 3, 1: 1}
    assert sibling in cluster.jobs("RUNNING")
    new_workers(1, known)

    preempted = {job: cluster.restarts(job) for job in cluster.jobs("RUNNING")}
    slurm("sbatch", "--partition=urgent", "--gres=gpu:2", "--output=/dev/null", "--wrap=true")
    wait_for(lambda: all(cluster.restarts(j) > n for j, n in preempted.items()), pause=0.5)
    assert len(cluster.jobs().keys() & running.keys()) == 2
    Path("hurry").touch()
    cluster.drain(seconds=400)
    assert_complete(dgbench, store, plan, lost_steps=1)


def test_a_run_longer_than_the_time_limit_takes_several_allocations(dgbench, store, cluster):
    plan = slow_plan("time = 1", steps=100)
    dgbench(*LAUNCH)
    new_workers(2)
    first = cluster.jobs("RUNNING")
    wait_for(lambda: all(map(cluster.restarts, first)), pause=0.5)
    Path("hurry").touch()
    cluster.drain(seconds=400)
    assert_complete(dgbench, store, plan)


@pytest.mark.unforked
def test_a_run_that_takes_its_job_down_is_set_aside_and_blocks_no_other(dgbench, store, cluster):
    tables = "[hparams]\nhow = 'take-the-job-down'\n[slurm]\nmax_jobs = 1"
    plan_of(tables, algorithms=["Faulty", "ERM"])
    launch = dgbench(*LAUNCH, "--wait", exits=1)
    assert launch.stderr.count("Submitted 1 job") == 4
    assert "To retry them: dgbench sweep launch toy.toml --on slurm --wait" in launch.stderr
    status = dgbench("sweep", "status", "toy").stdout
    assert "1 done, 0 running, 0 pending, 1 failed" in status
    assert "1 run of Faulty failed: its worker died" in status


def test_jobs_that_cannot_start_are_replaced_a_few_times_and_then_explained(dgbench, cluster):
    plan_of("[slurm]\nsetup = ['echo no module called cuda/12; exit 1']")
    launch = dgbench(*LAUNCH, "--wait", exits=1)
    assert launch.stderr.count("Submitted 1 job") == 1 + 5
    assert "no module called cuda/12" in launch.stderr
    assert dgbench.json("sweep", "status", "toy")["pending"] == 1


def test_runs_share_a_gpu_and_the_jobs_take_up_a_later_launchs_plan(dgbench, store, cluster):
    slow_plan("runs_per_gpu = 2", targets=["north", "east"])
    Path("gpus").mkdir()
    waiting = dgbench.start(*LAUNCH, "--wait", TOY_GPUS="gpus")
    workers = new_workers(2)
    [job] = cluster.jobs()
    assert {file.name for file in Path("gpus").iterdir()} == {f"{each} 0" for each in workers}
    assert f"job {job} (3:59:" in dgbench("sweep", "status", "toy").stdout

    plan = slow_plan("runs_per_gpu = 2", trials=2, targets=["north", "east"])
    assert "; 1 in the queue already" in dgbench(*LAUNCH, "--workers", 2).stderr
    # A checkpoint does not show that a worker has stopped: one is saved before an evaluation too.
    wait_for(lambda: [event["kind"] for event in events(store)].count("left") == 2)
    assert len(list(store.root.rglob("checkpoint.pt"))) == 2
    Path("hurry").touch()
    watched = dgbench("sweep", "status", "toy", "--watch").stdout
    assert watched.endswith("toy: 4 runs: 4 done, 0 running, 0 pending, 0 failed\n")
    assert "over 2 trials" in waiting.communicate(timeout=60)[0]
    assert_complete(dgbench, store, plan)
