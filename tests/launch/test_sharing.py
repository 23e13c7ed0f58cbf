from pathlib import Path

from dgbench.launch.local.gpu_sharing import run_bytes, runs_per_gpu
from dgbench.launch.worker_pool import Slot, gpu_slots
from tests.helpers import TOYS, plan_of, write_sweep

GB = 10**9
# Runs out of memory while another worker is alive, or always.
HUNGRY = """
import os, pathlib, psutil, time, torch
import dgbench as dg

class Hungry(dg.Algorithm):
    def loss(self, batch):
        pathlib.Path(f"worker-{os.getpid()}").touch()
        while len(workers := list(pathlib.Path().glob("worker-*"))) < 2:
            time.sleep(0.05)
        alive = [w for w in workers if psutil.pid_exists(int(w.name.partition("-")[2]))]
        if len(alive) > 1 or pathlib.Path("always").exists():
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        self.log(rows=len(batch))
        return torch.nn.functional.cross_entropy(self(batch.x), batch.y)
"""


def launch_hungry(dgbench, monkeypatch, exits):
    slots = gpu_slots("cpu", ["0"], 2)
    monkeypatch.setattr("dgbench.launch.local.slots.local_slots", lambda *_: slots)
    Path("hungry.py").write_text(HUNGRY)
    sweep = write_sweep(algorithms=["Hungry"], plugins=[str(TOYS), "hungry.py"], trials=2)
    return dgbench("sweep", "launch", sweep, exits=exits).stderr


def test_runs_that_crowd_a_gpu_are_tried_among_fewer_with_the_same_batch(
    dgbench, store, monkeypatch
):
    assert "tried again with fewer runs" in launch_hungry(dgbench, monkeypatch, exits=0)
    results = [store.runs.result(run.id) for run in store.sweeps.plan("toy").runs()]
    assert [result.log[-1]["rows"] for result in results] == [3 * 8] * 2


def test_a_run_that_does_not_fit_alone_fails(dgbench, monkeypatch):
    Path("always").touch()
    assert "2 runs failed" in launch_hungry(dgbench, monkeypatch, exits=1)


def test_a_slot_knows_whether_it_shares_its_gpu():
    shared, alone = Slot("cuda", "0", True), Slot("cuda", "1", False)
    assert gpu_slots("cuda", ["0", "1"], 3) == [shared, alone, shared]


def test_runs_to_a_gpu_follow_its_memory_and_the_largest_batch():
    options = "[backbone_options]\nwidth = 1000\nhidden_layers = 1\n"
    plan = plan_of(f"{options}[hparams]\nbatch_size = [8, 100_000]")
    activations = 3 * 100_000 * 4 * (2 + 1000)
    assert abs(run_bytes(plan, plan.datasets[0]) - (GB + 2 * activations)) < 10**6
    assert [runs_per_gpu(plan, size * GB, 16) for size in (2, 8, 80)] == [1, 2, 4]
    assert runs_per_gpu(plan, 80 * GB, 3) == 3


def test_estimators_take_no_gpu_memory_but_for_the_data():
    plans = [plan_of(algorithms=each) for each in (["Linear"], ["Linear", "ERM"], ["ERM"])]
    alone, beside, network = (run_bytes(plan, plan.datasets[0]) for plan in plans)
    assert alone == GB + 4 * 2 * (60 + 45 + 50 + 80)
    assert beside == network > alone
