"""Several runs in one worker: on the CPU's stand-in, and in CUDA streams if there is a GPU."""

import os
import random
import signal
import sys
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

from dgbench.errors import MachineError
from dgbench.launch.worker import Worker
from dgbench.training import devices, randomness
from dgbench.training.replay import eligibility, lanes, replayer, side_by_side
from dgbench.training.replay.record import Record
from dgbench.training.run_builder import RunBuilder
from dgbench.training.trainer import Trainer
from tests import helpers
from tests.helpers import (
    TOYS,
    assert_same_evaluations,
    finish,
    let_workers_run_here,
    plan_of,
    wait_for,
)
from tests.launch.slurm.conftest import cluster, slurm  # noqa: F401
from tests.launch.test_worker import die_holding, launch_of, work
from tests.replay.test_built_ins import REGISTRY, REPLAYABLE

TABLES = """
[dataset.sites]
kind = "arrays"
path = "sites.npz"
[backbone_options]
width = 8
dropout = 0.1
[hparams]
batch_size = 6
"""


MORE = "[dataset.more]\nkind = 'arrays'\npath = 'more.npz'"


def built_in_plan(tables="", shape=(4,), **keys):
    y, domain = np.arange(160) % 2, np.repeat(list("abcd"), 40)
    x = (np.random.default_rng(0).normal(size=(*shape, 160)) + y).T.astype(np.float32)
    np.savez("sites.npz", x=x, y=y, domain=domain)
    np.savez("more.npz", x=-x, y=y, domain=domain)
    usual = {"datasets": ["sites"], "targets": ["a"], "plugins": None, "backbone": "mlp"}
    return plan_of(TABLES + tables, **usual | {"steps": 16, "eval_every": 8, "trials": 3} | keys)


@pytest.fixture
def stop(monkeypatch):
    """Lets a worker run in this process, where a turn is one step."""
    flag = threading.Event()
    let_workers_run_here(monkeypatch, lambda: flag)
    monkeypatch.setattr(side_by_side, "_TURN_SECONDS", 0)
    monkeypatch.setattr(replayer, "_COMPARED_STEPS", 1)  # for speed
    return flag


@pytest.fixture
def trained(store, device, stop):
    """Starts workers in turn, as a pool would, and returns all their events."""

    def train(plan):
        launch, events = launch_of(store, plan), []
        while len(store.runs.states()) < len(list(plan.runs())) and not stop.is_set():
            events += work(store, launch, device)
        return events

    return train


def at_once(store, plan):
    return [store.runs.result(run.id).provenance.get("runs_at_once", 1) for run in plan.runs()]


def assert_as_if_eager_and_alone(store, plan, device="cpu", but=()):
    builder = RunBuilder(plan.model_copy(update={"replay": False}), torch.device(device))
    for run in plan.runs():
        if run.id not in but and not run.parents:
            alone, result = finish(builder.trainer(run)), store.runs.result(run.id)
            if device == "cpu":
                assert_same_evaluations(alone, result)
            else:  # some kernels add in no fixed order
                np.testing.assert_allclose(result.sums["loss"], alone.sums["loss"], 1e-4)


def before_each_step(monkeypatch, act):
    advance = Trainer.advance
    monkeypatch.setattr(Trainer, "advance", lambda self: (act(self), advance(self)))


def test_every_ported_algorithm_gives_its_eager_evaluations_among_others(store, device, trained):
    classes = {name: REGISTRY.load("algorithm", name) for name in REPLAYABLE}
    names = [name for name, cls in classes.items() if not cls.refine]
    tables = "[hierarchy.sites]\ngroups = { x = ['0'], y = ['1'] }\ncoarse = ['d']\n"
    plan = built_in_plan(tables, (5, 2), algorithms=names, trials=1, steps=10, eval_every=5)
    trained(plan)
    assert min(at_once(store, plan)) > 1
    assert all(store.runs.result(run.id).provenance["replayed_steps"] for run in plan.runs())
    assert_as_if_eager_and_alone(store, plan, device)


def test_rows_of_every_kind_take_their_turns(store, device, trained):
    rows = "[algorithm.Soup]\nbase = 'ERM'\nrefine = 'soup'\n[hparams.SMA]\nsma_start_iter = 3\n"
    names = ["ERM", "SMA", "Mixup", "Linear", "Soup"]
    plan = built_in_plan(rows, algorithms=names, trials=1, candidates=2)
    events = trained(plan)
    assert {event.kind for event in events} == {"claimed", "training", "done"}
    made = {run.algorithm.label: store.runs.result(run.id).provenance for run in plan.runs()}
    assert [name for name in names if "runs_at_once" in made[name]] == ["ERM", "SMA", "Mixup"]
    assert made["ERM"]["trained_with"]
    assert not made["Mixup"]["replayed_steps"]
    assert_as_if_eager_and_alone(store, plan, device)


def test_one_worker_also_refines_the_runs_that_it_had_under_way(store, device, stop):
    plan = built_in_plan("[algorithm.Soup]\nbase = 'ERM'\nrefine = 'soup'", algorithms=["Soup"])
    work(store, launch_of(store, plan), device)
    assert list(store.runs.states().values()) == ["done"] * 6


@pytest.mark.parametrize(
    ("keys", "most_bytes", "expected"),
    [
        ({}, 10**9, 3),
        ({"runs_per_worker": 2}, 10**9, 2),
        ({"runs_per_worker": 1}, 10**9, 1),
        ({"replay": False}, 10**9, 1),
        ({"algorithms": ["Mixup"]}, 10**9, 1),
        ({"algorithms": ["Constant", "ERM"]}, 10**9, 3),
        # The first run ends before the second dataset, whose size is unknown, is loaded.
        ({"datasets": ["sites", "more"], "tables": MORE, "steps": 24}, 10**9, 5),
        ({}, 100, 1),
        # The data are 160 × 1,000 × 4 bytes, a step makes about 150 kB, and each trial has a copy.
        ({"shape": (1000,)}, 10**6, 2),
        ({"shape": (1000,), "trials": 1, "candidates": 3}, 10**6, 3),
    ],
)
def test_as_many_join_as_help_and_fit(store, trained, monkeypatch, keys, most_bytes, expected):
    monkeypatch.setattr(side_by_side, "MOST_BYTES", most_bytes)
    trained(plan := built_in_plan(**keys))
    assert max(at_once(store, plan)) == expected


def test_runs_that_were_put_off_catch_up_between_trials(trained):
    plan = built_in_plan(algorithms=["ERM", "Constant"], trials=4, runs_per_worker=2)
    names = {run.id: f"{run.algorithm.label[0]}{run.spec.trial}" for run in plan.runs()}
    order = [names[event.run_id] for event in trained(plan) if event.kind == "claimed"]
    assert order == ["E0", "E1", "C0", "C1", "E2", "E3", "C2", "C3"]


def test_a_failure_harms_no_neighbour(store, device, trained, monkeypatch):
    def act(trainer):
        if (trainer.spec.trial, trainer.step) == (1, 9):
            raise ValueError("the toy broke")

    before_each_step(monkeypatch, act)
    events = trained(plan := built_in_plan())
    first, broken, last = (run.id for run in plan.runs())
    assert store.runs.states() == {first: "done", broken: "failed", last: "done"}
    assert Counter(e.run_id for e in events if e.kind == "claimed") == {
        first: 1,
        broken: 2,
        last: 1,
    }
    assert_as_if_eager_and_alone(store, plan, device, but=[broken])


def test_after_a_gpu_error_only_its_cause_fails(store, device, trained, monkeypatch):
    """The error stays with the process, and meets every run there."""
    spoilt = []

    def act(trainer):
        if spoilt or (trainer.spec.trial, trainer.step) == (1, 7):
            spoilt.append(True)
            raise RuntimeError("CUDA error: device-side assert triggered")

    before_each_step(monkeypatch, act)
    add_worker = Worker.__call__
    monkeypatch.setattr(Worker, "__call__", lambda self: (spoilt.clear(), add_worker(self)))
    plan = built_in_plan(checkpoint_seconds=0)
    first, broken, last = (run.id for run in plan.runs())
    launch = launch_of(store, plan)
    assert Counter(event.kind for event in work(store, launch, device))["left"] == 3
    for run_id in (first, last, broken):
        # As on a GPU, where a worker ends after an error.
        others = [store.claims.acquire(other) for other in {first, broken, last} - {run_id}]
        work(store, launch, device)
        for claim in others:
            claim.release()
    assert store.runs.states() == {first: "done", broken: "failed", last: "done"}
    provenance = store.runs.result(first).provenance
    assert provenance["resumed_at"]
    assert "why_eager" not in provenance
    spoilt.clear()
    assert_as_if_eager_and_alone(store, plan, device, but=[broken])


def test_a_late_error_of_replay_itself_fails_no_run(store, device, trained, monkeypatch):
    replay, calls = Record.replay, iter(range(10**6))
    monkeypatch.setattr(Record, "replay", lambda self: replay(self) if next(calls) < 4 else 1 / 0)
    events = trained(plan := built_in_plan(trials=1, runs_per_worker=1))
    [left] = [event.text for event in events if event.kind == "left"]
    assert left.startswith("it will be trained alone, since replaying it met ZeroDivisionError")
    [run] = plan.runs()
    assert (
        "in an earlier attempt, replaying it" in store.runs.result(run.id).provenance["why_eager"]
    )
    assert_as_if_eager_and_alone(store, plan, device)


@pytest.mark.parametrize(("deaths", "is_replayed"), [(1, True), (2, False)])
def test_a_run_whose_worker_died_goes_on_alone_and_at_last_eagerly(
    store, device, stop, deaths, is_replayed
):
    launch = launch_of(store, plan := built_in_plan())
    suspect = list(plan.runs())[1]
    for _ in range(deaths):
        die_holding(store, launch, suspect)
    work(store, launch, device)
    assert at_once(store, plan) == [2, 1, 2]
    assert bool(store.runs.result(suspect.id).provenance["replayed_steps"]) == is_replayed


def test_when_the_machine_fails_one_run_the_others_still_save(
    store, device, trained, stop, monkeypatch
):
    def act(trainer):
        if (trainer.spec.trial, trainer.step) == (2, 1):
            stop.set()  # as the launch does when a worker gives up
            raise MachineError("the mount is gone")

    before_each_step(monkeypatch, act)
    kinds = [event.kind for event in trained(built_in_plan())]
    assert kinds[-3:] == ["gave-up", "left", "left"]
    assert len(list(store.root.rglob("checkpoint.pt"))) == 2
    assert (store.runs.states(), store.claims.active()) == ({}, {})


def test_a_lane_keeps_every_generator_and_the_precision(device):
    device = torch.device(device)

    def draws(seed):
        randomness.seed_all(seed, device)
        devices.allow_tf32(bool(seed))
        for _ in range(3):
            on_device = torch.rand((), device=device).item()
            yield random.gauss(), np.random.normal(), torch.rand(()).item(), on_device
            yield devices.allows_tf32()

    alone = [list(draws(seed)) for seed in (1, 0)]
    pairs, together = [(lanes.Lane(device), draws(seed)) for seed in (1, 0)], [[], []]
    for _ in range(6):
        for (lane, each), found in zip(pairs, together, strict=True):
            with lane.entered():
                found.append(next(each))
    assert together == alone


def test_lanes_that_fail_their_check_are_not_used(store, device, trained, monkeypatch):
    back_end = eligibility.BACK_ENDS[device]
    assert len(lanes.checked_lanes(3, torch.device(device), back_end)) == 3
    monkeypatch.setattr(lanes.Lane, "entered", lambda _: torch.enable_grad())
    events = trained(plan := built_in_plan())
    [notice] = [event.text for event in events if event.kind == "notice"]
    assert notice.startswith("each worker trains one run at a time, which is slower: a test gave")
    assert at_once(store, plan) == [1, 1, 1]
    assert_as_if_eager_and_alone(store, plan, device)


def test_the_cost_table_compares_no_times_that_were_shared(dgbench, trained):
    trained(built_in_plan(algorithms=["ERM", "CORAL"], trials=1))
    cost = dgbench("table", "toy", "--show", "cost", "--baseline", "ERM").stdout
    assert "To compare costs, train with replay = false" in cost
    assert "1 thread, replayed" in cost
    assert "1.00" not in cost


@pytest.fixture
def real_workers(monkeypatch):
    if sys.platform != "linux":
        pytest.skip("only forked workers can be given the stand-in")
    monkeypatch.setenv("TOY_STAND_IN", "1")


def steps_under_way(store, count):
    active = store.claims.active()
    return active if sum(map(store.claims.has_checkpoint, active)) >= count else None


def events_in(store, kind):
    return [event for event in helpers.events(store) if event["kind"] == kind]


@pytest.mark.usefixtures("real_workers")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_launch_that_is_stopped_or_killed_resumes_them_all(dgbench, store, number):
    plan = built_in_plan(steps=120, eval_every=40, checkpoint_seconds=0.05)
    launch = ("sweep", "launch", "toy.toml", "--workers", 1, "--device", "cpu")
    launcher = dgbench.start(*launch)
    active = wait_for(lambda: steps_under_way(store, 3))
    assert len({each.holder for each in active.values()}) == 1
    os.killpg(launcher.pid, number)
    launcher.communicate()
    wait_for(lambda: not store.claims.active())
    dgbench(*launch, "--set", "checkpoint_seconds=60")
    assert all(store.runs.result(run.id).provenance["resumed_at"] for run in plan.runs())
    assert at_once(store, plan) == [3, 3, 3]
    assert_as_if_eager_and_alone(store, plan)


@pytest.mark.usefixtures("real_workers")
def test_outside_code_keeps_a_process_for_each_run(dgbench, store):
    Path("meddler.py").write_text(
        "import os, torch, dgbench as dg\n"
        "torch.nn.functional.dropout = lambda x, *_: 0 * x\n"
        "class Meddler(dg.Algorithm):\n"
        "    replayable = True\n"
        "    def loss(self, batch):\n"
        "        open(f'process {os.getpid()}', 'w').close()\n"
        "        return self.task.loss(self(batch.x), batch.y)\n"
    )
    plan = built_in_plan()
    both = ("--set", "algorithms=['Meddler', 'ERM']", "--set", "plugins=['meddler.py']")
    launcher = dgbench.start(
        "sweep", "launch", "toy.toml", *both, "--workers", 1, "--device", "cpu"
    )
    assert "Trained 6 runs" in launcher.communicate()[1]
    assert len(list(Path().glob("process *"))) == 3
    made = [store.runs.result(run.id).provenance for run in store.sweeps.plan("toy").runs()]
    assert ["runs_at_once" in each for each in made] == [False, True] * 3
    assert all(each["replayed_steps"] for each in made)
    assert_as_if_eager_and_alone(store, plan)


@pytest.mark.usefixtures("real_workers")
def test_gathering_built_in_runs_holds_up_no_look(dgbench, store):
    keys = {"algorithms": ["ERM", "Plain"], "plugins": [str(TOYS)], "compare": [["Plain", "ERM"]]}
    plan = built_in_plan(**keys, trials=4, looks=[3], steps=8)
    dgbench("sweep", "launch", "toy.toml", "--workers", 1, "--device", "cpu")
    trials = {run.id: run.spec.trial for run in plan.runs()}
    assert max(trials[event["run_id"]] for event in events_in(store, "done")[:6]) == 2


@pytest.mark.slurm
@pytest.mark.usefixtures("real_workers")
def test_a_job_that_is_cancelled_saves_them_all(dgbench, store, cluster):  # noqa: F811
    plan = built_in_plan("[slurm]\nmax_jobs = 1", steps=1500, eval_every=500)
    dgbench("sweep", "launch", "toy.toml", "--on", "slurm")
    wait_for(lambda: len(events_in(store, "training")) == 3)
    slurm("scancel", *cluster.jobs())
    wait_for(lambda: len(events_in(store, "left")) == 3)
    dgbench("sweep", "launch", "toy.toml", "--on", "slurm", "--wait")
    assert all(store.runs.result(run.id).provenance["resumed_at"] for run in plan.runs())
    assert at_once(store, plan) == [3, 3, 3]
    assert_as_if_eager_and_alone(store, plan)
