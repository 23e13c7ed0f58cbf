import errno
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from dgbench.store import Store, lease
from dgbench.store.results import Failure
from dgbench.store.run_claims import ClaimLostError, StoreWriteError
from tests.helpers import made_up_result, plan_of, wait_for


@pytest.fixture
def run():
    return next(plan_of().runs())


def lease_file(store, run_id):
    return store.root / "work" / run_id / "1" / "lease"


def age(file, seconds):
    os.utime(file, (time.time() - seconds,) * 2)


def test_one_of_many_rivals_gets_each_claim(store):
    rivals = 8
    barrier = threading.Barrier(rivals)

    def grab(run_id):
        barrier.wait()
        return store.claims.acquire(run_id)

    with ThreadPoolExecutor(rivals) as pool:
        for number in range(30):  # the later rounds contest a released claim
            [winner] = filter(None, pool.map(grab, [f"run{number % 10}"] * rivals))
            winner.release()


def test_a_killed_holders_claim_is_free_at_once(store):
    code = "from dgbench.store import Store; c = Store().claims.acquire('run'); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-u", "-c", code], **pipes) as holder:
        holder.stdout.readline()
        assert store.claims.acquire("run") is None
        assert store.claims.active()["run"].holder.pid == holder.pid
        holder.kill()
    assert store.claims.active() == {}
    with store.claims.acquire("run"):
        assert store.claims.active()["run"].holder.pid == os.getpid()


@pytest.mark.parametrize("unseen", [{"host": "another-machine"}, {"locked": False}])
def test_a_claim_whose_death_cannot_be_seen_holds_until_it_expires(store, unseen):
    file = lease_file(store, "run")
    with store.claims.acquire("run"):
        holder = json.loads(file.read_text())
    file.write_text(json.dumps(holder | unseen))
    age(file, lease.EXPIRY_SECONDS - 10)
    assert store.claims.acquire("run") is None
    age(file, lease.EXPIRY_SECONDS + 10)
    with store.claims.acquire("run"):
        assert "run" in store.claims.active()


def test_a_living_holder_keeps_its_claim_fresh(store, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.01)
    with store.claims.acquire("run"):
        age(lease_file(store, "run"), 10**6)
        wait_for(store.claims.active)
        assert store.claims.acquire("run") is None


def test_a_stalled_worker_that_wakes_in_mid_write_cannot_overwrite_its_successor(store, run):
    stalled = store.claims.acquire(run.id)
    writing = stalled.writing_checkpoint()
    writing.__enter__().write(b"stale")
    age(lease_file(store, run.id), 10**6)
    with store.claims.acquire(run.id) as successor:
        with successor.writing_checkpoint() as file:
            file.write(b"fresh")
        with pytest.raises(ClaimLostError):
            writing.__exit__(None, None, None)
        with pytest.raises(ClaimLostError):
            stalled.fail(Failure(error="late", traceback="", provenance={}))
        stalled.drop_checkpoint()
        assert successor.checkpoint.read_bytes() == b"fresh"
        successor.finish(made_up_result(run, {}, steps=[1]))
    with stalled, pytest.raises(ClaimLostError):
        stalled.finish(made_up_result(run, {}, steps=[2]))
    assert store.runs.result(run.id).steps == [1]


def test_a_write_that_fails_leaves_the_last_checkpoint(store):
    def fill_the_disk():
        with claim.writing_checkpoint() as file:
            file.write(b"half")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with store.claims.acquire("run") as claim:
        with claim.writing_checkpoint() as file:
            file.write(b"whole")
        with pytest.raises(StoreWriteError, match="No space left"):
            fill_the_disk()
        assert claim.checkpoint.read_bytes() == b"whole"
    assert not list(store.root.rglob("*.tmp"))


def test_a_finished_run_leaves_one_file(store, run):
    with store.claims.acquire(run.id) as claim:
        with claim.writing_checkpoint() as file:
            file.write(b"weights")
        claim.finish(made_up_result(run, {}))
    assert [file.name for file in store.root.rglob("*.*")] == [f"{run.id}.done.jsonl"]


def test_a_released_claim_stays_released_in_a_copy_on_another_machine(store, monkeypatch):
    store.claims.acquire("run").release()
    shutil.copytree(store.root, "copy", copy_function=shutil.copy)  # with new times
    monkeypatch.setattr("socket.gethostname", lambda: "another-machine")
    assert Store("copy").claims.active() == {}


def test_starting_over_leaves_no_state_even_after_a_merge(store, run):
    with store.claims.acquire(run.id) as claim:
        claim.fail(Failure(error="no", traceback="", provenance={}))
        claim.finish(made_up_result(run, {}))
        claim.start_over()
    assert store.runs.states() == {}


@pytest.mark.parametrize("minutes_ahead", [-60, -7, 7, 60])
def test_a_readers_own_clock_has_no_say_in_expiry(store, monkeypatch, minutes_ahead):
    elsewhere = lease.Holder("another-machine", 1)
    with store.claims.acquire("fresh", elsewhere), store.claims.acquire("stale", elsewhere):
        age(lease_file(store, "stale"), lease.EXPIRY_SECONDS + 10)
        wrong_time = time.time() + 60 * minutes_ahead
        monkeypatch.setattr(time, "time", lambda: wrong_time)
        monkeypatch.setattr(lease, "_clock_readings", {})
        assert list(store.claims.active()) == ["fresh"]
        assert store.claims.acquire("fresh") is None


@pytest.mark.parametrize("content", [b"\0\0\0", b"[]", b'{"pid": 1}', b"7"])
def test_a_damaged_lease_holds_nothing(store, content):
    store.claims.acquire("run").release()
    lease_file(store, "run").write_bytes(content)
    with store.claims.acquire("run") as claim:
        assert claim.taken_from is None
