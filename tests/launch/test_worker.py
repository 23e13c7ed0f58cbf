"""A worker in this process, where its every file operation can be seen or made to fail."""

import errno
import fcntl
import os
import threading
from pathlib import Path

import pytest

from dgbench.launch import claiming, picking
from dgbench.launch.isolation import Isolation
from dgbench.launch.worker import Worker
from dgbench.planning.plan import Plan
from dgbench.store.lease import Holder
from dgbench.training import devices
from tests.helpers import assert_same_as_undisturbed, let_workers_run_here, plan_of


@pytest.fixture(autouse=True)
def _harmless(monkeypatch):
    let_workers_run_here(monkeypatch)
    monkeypatch.setattr(Plan, "has_outside_code", False)  # or the toys would be trained in forks


def launch_of(store, plan):
    store.create()
    store.sweeps.save(plan)
    return store.sweeps.new_launch(plan)


def work(store, launch, device="cpu"):
    name = launch.new_name("worker")
    Worker(name, str(store.root), str(launch.folder), device)()
    return launch.new_events(name)


def die_holding(store, launch, run):
    claim = store.claims.acquire(run.id, Holder("node7", 1, launch.key, "gone"))
    claiming.fail_if_too_many_setbacks(claim, launch)
    store.claims.expire(run.id, store.claims.active()[run.id])


def fail_nth_sync(patch, nth):
    calls, sync = iter(range(10**6)), os.fsync

    def failing(descriptor):
        if next(calls) >= nth:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    patch.setattr(os, "fsync", failing)


def test_a_disk_that_fills_at_any_write_damages_nothing_and_spends_no_retry(
    dgbench, store, monkeypatch
):
    plan = plan_of(algorithms=["Stateful"], checkpoint_seconds=0)
    launch, [run] = launch_of(store, plan), plan.runs()
    # The worker's lease, the claim's, and then each checkpoint: more times than it has retries.
    for nth in (0, 1, 2, 2, 2, 2, 3, 5, 9):
        with monkeypatch.context() as patch:
            fail_nth_sync(patch, nth)
            assert "No space left" in work(store, launch)[-1].text
        assert launch.ran_out_of_room()
        assert (store.runs.states(), store.claims.active()) == ({}, {})
        for marker in ("stop", "full"):
            (launch.folder / marker).unlink()
    work(store, launch)
    assert store.runs.result(run.id).provenance["resumed_at"] == [1, 4, 11]
    assert_same_as_undisturbed(dgbench, store, plan)


def test_another_full_disk_is_neither_the_runs_failure_nor_the_stores(store):
    launch = launch_of(store, plan_of("[hparams]\nhow = 'no-room'", algorithms=["Faulty"]))
    assert work(store, launch)[-1].kind == "gave-up"
    assert not launch.stop_requested()
    assert store.runs.states() == {}


def test_a_lost_mount_fails_no_run(store, monkeypatch):
    def stale(*_):
        raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))

    launch = launch_of(store, plan_of(trials=3))
    monkeypatch.setattr("dgbench.training.run_builder.open_dataset", stale)
    assert [event.kind for event in work(store, launch)] == ["claimed", "gave-up"]
    assert store.runs.states() == {}


@pytest.mark.parametrize(("how", "is_kept"), [("no-memory", True), ("raise", False)])
def test_running_out_of_memory_after_a_resume_keeps_the_checkpoint(store, how, is_kept):
    plan = plan_of(f"[hparams]\nhow = '{how}'", algorithms=["Faulty"], checkpoint_seconds=0)
    [run] = plan.runs()
    for _ in range(2):
        assert work(store, launch_of(store, plan))[-1].kind == "failed"
        store.runs.set_aside(store.runs.path(run.id, "failed"))
    assert bool(list(store.root.rglob("checkpoint.pt"))) == is_kept


def test_a_run_on_its_last_chance_waits_for_its_turn_without_a_claim(store):
    plan = plan_of()
    launch, [run] = launch_of(store, plan), plan.runs()
    for _ in range(2):
        die_holding(store, launch, run)
    waiting = Worker("w", str(store.root), str(launch.folder), "cpu", turn_file="turn")
    thread = threading.Thread(target=waiting)
    with Path("turn").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        thread.start()
        thread.join(timeout=1.5)
        assert (launch.new_events("w"), store.claims.active()) == ([], {})
    thread.join()
    assert store.runs.state(run.id) == "done"


def flock_of_nfs(file, operation, real=fcntl.flock):
    """An exclusive lock needs a file that is open for writing, and a shared one for reading."""
    useless = os.O_RDONLY if operation & fcntl.LOCK_EX else os.O_WRONLY
    if fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == useless:
        pytest.fail("NFS refuses this lock")
    real(file, operation)


def no_flock(*_):
    raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))


@pytest.mark.parametrize("flock", [flock_of_nfs, no_flock])
def test_turns_and_leases_work_on_a_clusters_file_system(store, monkeypatch, flock):
    monkeypatch.setattr(fcntl, "flock", flock)
    plan = plan_of()
    launch, [run] = launch_of(store, plan), plan.runs()
    for _ in range(2):
        die_holding(store, launch, run)
    Path("turn").touch()
    with store.claims.acquire("another run"):
        assert store.claims.is_held("another run")
    Worker("w", str(store.root), str(launch.folder), "cpu", turn_file="turn")()
    assert store.runs.state(run.id) == "done"


@pytest.mark.parametrize(("deaths", "state"), [(2, "done"), (3, "failed")])
def test_deaths_are_counted_across_machines(store, deaths, state):
    plan = plan_of()
    launch, [run] = launch_of(store, plan), plan.runs()
    for _ in range(deaths):
        die_holding(store, launch, run)
    assert work(store, launch)[-1].kind == state


def test_a_new_launch_forgives_earlier_deaths(store):
    plan = plan_of()
    first, [run] = launch_of(store, plan), plan.runs()
    for _ in range(3):
        die_holding(store, first, run)
    assert work(store, launch_of(store, plan))[-1].kind == "done"


def test_a_checkpoint_with_one_wrong_bit_is_named_and_not_resumed(dgbench, store, monkeypatch):
    plan = plan_of(algorithms=["Stateful"], checkpoint_seconds=0)
    with monkeypatch.context() as patch:
        launch = launch_of(store, plan)
        fail_nth_sync(patch, 5)
        work(store, launch)
    [checkpoint] = store.root.rglob("checkpoint.pt")
    content = bytearray(checkpoint.read_bytes())
    content[len(content) // 2] ^= 1
    checkpoint.write_bytes(content)
    [notice] = [event for event in work(store, launch_of(store, plan)) if event.kind == "notice"]
    assert f"damaged ({checkpoint})" in notice.text
    assert_same_as_undisturbed(dgbench, store, plan)


def test_a_run_that_was_dropped_is_taken_up_before_the_rest(store, monkeypatch):
    monkeypatch.setattr(picking, "_LOOK_BACK_SECONDS", 0)
    plan = plan_of(trials=3)
    first, second, _ = plan.runs()
    offered = picking.unfinished(plan, store, lambda: None)
    assert [next(offered)[0].id for _ in range(3)] == [first.id, first.id, second.id]


def test_a_worker_that_cannot_fork_ends_after_its_first_run_of_outside_code(store, monkeypatch):
    monkeypatch.setattr(Plan, "has_outside_code", True)
    monkeypatch.setattr(Isolation, "can_fork", False)
    plan = plan_of(trials=3)
    taken, free, _ = plan.runs()
    launch = launch_of(store, plan)
    with store.claims.acquire(taken.id):
        work(store, launch)
    assert store.runs.states() == {free.id: "done"}


def test_the_store_is_listed_once_however_many_runs_are_claimed(store, monkeypatch):
    launch, listed, listdir = launch_of(store, plan_of(trials=6)), [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(str(path)) or listdir(path))
    assert sum(event.kind == "done" for event in work(store, launch)) == 6
    assert listed.count(str(store.root / "runs")) == 1
    assert str(store.root / "work") not in listed


def test_a_gpu_that_torch_cannot_use_is_not_quietly_replaced_by_a_cpu(store, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: False)
    monkeypatch.setattr(devices, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    monkeypatch.setattr(devices, "is_built_for_gpus", lambda: False)
    [event] = work(store, launch_of(store, plan_of()), device="auto")
    assert (event.kind, store.runs.states()) == ("gave-up", {})
    assert "built for CPUs only. Reinstall" in event.text
