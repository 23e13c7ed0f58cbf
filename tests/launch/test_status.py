import dataclasses

from dgbench.store.lease import Holder
from dgbench.store.results import Failure
from tests.helpers import made_up_result, plan_of


def saved(store, plan):
    store.create()
    store.sweeps.save(plan)
    return list(plan.runs())


def test_time_left_weighs_each_algorithm_by_its_own_speed(dgbench, store):
    runs = saved(store, plan_of(algorithms=["ERM", "Plain"], trials=4, steps=100))
    with store.claims.acquire(runs[0].id) as claim:
        claim.finish(dataclasses.replace(made_up_result(runs[0], {}), provenance={"seconds": 100}))
    assert dgbench.json("sweep", "status", "toy")["seconds_left"] is None  # nothing is running
    # 300 steps of ERM at 1 s and 350 of Plain at 10 s. Runs in one worker divide its time.
    for second, left in [(Holder("node7", 1), "0:31:40"), (None, "1:03:20")]:
        with store.claims.acquire(runs[1].id) as plain, store.claims.acquire(runs[2].id, second):
            plain.report_step(50, 500.0)
            assert f"Time left: about {left}" in dgbench("sweep", "status", "toy").stdout


def test_failures_that_differ_only_in_their_numbers_have_one_cause(dgbench, store):
    runs = saved(store, plan_of(algorithms=["ERM", "Plain"], trials=2))
    errors = ["KeyError: 'x'", *(f"out of memory: {size} GiB" for size in (1.5, 20, "1,024.25"))]
    for run, error in zip(runs, errors, strict=True):
        with store.claims.acquire(run.id) as claim:
            claim.fail(Failure(error=error, traceback=f"Traceback\n{error}\n", provenance={}))
    assert dgbench("sweep", "status", "toy").stdout.splitlines()[1:3] == [
        "3 runs of Plain, ERM failed: out of memory: 1.5 GiB",
        "1 run of ERM failed: KeyError: 'x'",
    ]
    assert dgbench("sweep", "logs", "toy").stdout.count("Traceback") == 2
