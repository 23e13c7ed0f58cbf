"""How a job ends, with SLURM's commands stood in for. Its workers are real."""

import signal
import threading
from pathlib import Path

import pytest

from dgbench.launch.slurm import allocation
from dgbench.launch.slurm.allocation import Allocation, _JobSupervisor
from dgbench.store.launches import Event
from tests.helpers import plan_of, train_into, wait_for


@pytest.fixture(autouse=True)
def _slurm(stand_in, monkeypatch):
    stand_in("squeue", "echo '7_1|name|RUNNING|1:00|None'")
    for command in ("scontrol", "scancel"):
        stand_in(command, f'echo {command} "$@" >> asked')
    monkeypatch.setattr(signal, "signal", lambda *_: None)


def asked():
    return Path("asked").read_text().splitlines() if Path("asked").exists() else []


@pytest.fixture
def keeper_of(store):
    launches = {}

    def make(plan, *signals):
        launch = launches.setdefault("only", store.sweeps.new_launch(plan))
        folders = {"store_root": str(store.root), "launch_folder": str(launch.folder)}
        job = Allocation(
            **folders, job_name="name", device="cpu", gpus=0, workers=1, warning_seconds=0
        )
        keeper = _JobSupervisor(job, "7_1", "")
        keeper._signals.update(signals)
        return keeper

    return make


def test_a_time_limit_too_short_for_a_step_is_met_three_times_at_most(store, keeper_of):
    store.sweeps.save(plan := plan_of())
    for _ in range(3):
        keeper_of(plan, signal.SIGUSR2).run()
    assert asked() == ["scontrol requeue 7_1"] * 2
    assert "raise slurm.time" in store.sweeps.launches("toy")[0].notes()[0]


def test_preemptions_spend_nothing(keeper_of):
    for _ in range(5):
        keeper_of(plan_of(), signal.SIGTERM).run()
    assert asked() == ["scontrol requeue 7_1"] * 5


def test_a_cancelled_job_does_not_bring_itself_back(keeper_of, stand_in):
    stand_in("squeue", "echo '7_1|name|COMPLETING|1:00|None'; echo '7_2|name|RUNNING|1:00|None'")
    keeper_of(plan_of(), signal.SIGTERM).run()
    assert asked() == []


def test_a_controller_that_hiccups_does_not_lose_the_job(keeper_of, stand_in):
    stand_in("squeue", "mkdir once && exit 1; echo '7_1|name|RUNNING|1:00|None'")
    keeper_of(plan_of(), signal.SIGUSR2).run()
    assert asked() == ["scontrol requeue 7_1"]


@pytest.mark.unforked
def test_a_worker_stuck_in_native_code_is_killed_in_time_to_requeue(store, keeper_of, monkeypatch):
    monkeypatch.setattr(allocation, "STOP_GRACE_SECONDS", 1)
    plan = plan_of("[hparams]\nhow = 'deadlock'\nat = 0", algorithms=["Faulty"])
    keeper = keeper_of(plan)
    thread = threading.Thread(target=keeper.run, daemon=True)
    thread.start()
    wait_for(lambda: list(store.root.glob("work/*/*/step")))
    keeper._signals.add(signal.SIGUSR2)
    thread.join(timeout=60)
    assert asked() == ["scontrol requeue 7_1"]
    assert not store.claims.active()


@pytest.mark.parametrize(("failing", "gives_up"), [({"ERM"}, False), ({"ERM", "Plain"}, True)])
def test_a_node_that_fails_every_kind_of_run_is_left(keeper_of, failing, gives_up):
    plan = plan_of(algorithms=["ERM", "Plain"], trials=10)
    keeper = keeper_of(plan)
    keeper._follow_plan()
    for run in plan.runs():
        if run.algorithm.label in failing:
            keeper._handle(Event("left", run.id, 0, "it will be trained alone"))
            keeper._handle(Event("failed", run.id, 0, "CUDA out of memory"))
    keeper._leave()
    assert asked() == ["scontrol requeue 7_1"] * gives_up
    assert any("gave up on" in note for note in keeper._launch.notes()) == gives_up


def test_a_job_has_work_while_a_finished_run_lacks_its_files(store, keeper_of):
    train_into(store, plan_of())
    keeper = keeper_of(plan_of())
    for keep, open_runs in [(["predictions"], 0), (["weights"], 1)]:
        keeper._launch.save_plan(plan_of(keep=keep))
        keeper._follow_plan()
        assert len(keeper._open_runs()) == open_runs


def test_a_job_that_gets_a_gpu_unasked_says_that_it_is_unused(keeper_of, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    (keeper := keeper_of(plan_of(), signal.SIGTERM)).run()
    assert "train on their CPUs; set slurm.gpus" in keeper._launch.notes()[0]
