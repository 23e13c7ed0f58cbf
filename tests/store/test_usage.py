"""`store du` and `store prune`."""

import re

import pytest

from tests.helpers import plan_of, train_into


@pytest.fixture
def cluttered(store):
    """Two sweeps that share a run, and one of everything else. Returns the checkpoint in use."""
    train_into(store, plan_of(trials=3))
    train_into(store, plan_of(name="small"))
    train_into(store, plan := plan_of(trials=2))  # which leaves the third trial in no sweep
    first, second = plan.runs()
    for _ in range(2):
        store.sweeps.new_launch(plan)
    store.runs.set_aside(store.runs.path(second.id, "done"))
    for run_id in (first.id, second.id, "0" * 20):
        store.claims.folder_of(run_id).mkdir(parents=True)
        (store.claims.folder_of(run_id) / "checkpoint.pt").write_bytes(b"x" * 100_000)
    return store.claims.folder_of(second.id) / "checkpoint.pt"


def files_of(store):
    return {file for file in store.root.rglob("*") if file.is_file()}


def test_du_counts_every_file_once(dgbench, store, cluttered):
    rows = dict(re.findall(r"^(\S.*?)  +(\d+)  ", dgbench("store", "du").stdout, re.MULTILINE))
    assert rows == {
        "results and failures": "1",
        "predictions that no sweep asks for": "1",
        "kept files of results that were replaced or never written": "1",
        "unfinished runs' checkpoints": "1",
        "plans, and the logs of live and latest launches": "5",
        "logs of earlier launches": "1",
        "results set aside by a rerun, a retry, a merge or damage": "4",
        "leftovers of finished runs": "1",
        "results and checkpoints in no sweep": "3",
        "total": str(len(files_of(store)) - 1),  # without format.json
        "small": "1",
        "toy": "2",
    }


@pytest.mark.parametrize(
    ("flags", "answer", "exits"), [([], "n\n", 0), ([], "", 1), (["--dry-run", "--yes"], "", 0)]
)
def test_prune_deletes_nothing_without_a_yes(dgbench, store, cluttered, flags, answer, exits):
    before = files_of(store)
    listed = dgbench("store", "prune", "--unused", *flags, stdin=answer, exits=exits).stdout
    assert str(next(store.runs.replaced.iterdir())) in listed
    assert files_of(store) == before


def test_prune_costs_no_training_unless_it_is_asked_to(dgbench, store, cluttered):
    table = dgbench("table", "toy").stdout
    assert "Deleted 7 files" in dgbench("store", "prune", stdin="y\n").stdout
    assert len(store.runs.states()) == 2
    assert "Deleted 3 files" in dgbench("store", "prune", "--unused", "--yes").stdout
    assert cluttered.exists()
    assert dgbench("table", "toy").stdout == table

    shared = dgbench("table", "small").stdout
    dgbench("store", "prune", "--forget", "TOY", "--unused", "--yes")
    assert (store.sweeps.names(), store.claims.begun()) == (["small"], [])
    assert dgbench("table", "small").stdout == shared


def test_prune_spares_what_a_live_launch_or_worker_uses(dgbench, store, cluttered):
    lease = store.sweeps.new_launch(plan_of(trials=3)).enrol("launcher")
    store.sweeps.new_launch(plan_of(trials=2))
    with store.claims.acquire("0" * 20) as claim:
        dgbench("store", "prune", "--unused", "--yes")
        assert claim.checkpoint.exists()
    lease.release()
    assert (len(store.runs.states()), len(store.sweeps.launches("toy"))) == (2, 2)


def test_a_damaged_plan_does_not_make_its_runs_unused(dgbench, store, cluttered):
    before = files_of(store)
    (store.sweeps.folder_of("toy") / "plan.json").write_text("{")
    assert "is damaged" in dgbench("store", "prune", "--unused", "--yes", exits=2).stderr
    assert files_of(store) == before
