"""What keeping predictions adds: python -m tests.speed.kept_predictions DATA_DIR [WORKLOAD ...]

It trains and stores runs of each of `throughput`'s workloads in this process. The ratio is their
CPU time divided by that time without the calls that only keeping makes. Both come from the same
runs, because two runs differ by more than keeping costs.
"""

import contextlib
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from unittest import mock

import torch

from dgbench.store import Store
from dgbench.training.attempt import Attempt, Claimed
from dgbench.training.keeping import Keeping
from dgbench.training.run_builder import RunBuilder
from tests.helpers import plan_of
from tests.speed.throughput import WORKLOADS as BENCHMARKS

#: The worst case: a tiny network that is evaluated after every step.
WORKLOADS = BENCHMARKS | {
    "evaluating": BENCHMARKS["tiny"].replace("= 1000", "= 100").replace("= 250", "= 1")
}
#: How many runs are timed. One is enough where it takes many seconds.
RUNS = {"tiny": 30, "evaluating": 10}


def measure(name, data_dir):
    """The CPU seconds of everything, and of keeping; and the bytes that a run keeps."""
    keys = {"datasets": None, "targets": None, "candidates": None, "plugins": None, "trials": 1}
    plan = plan_of(WORKLOADS[name], keep=["predictions"], data_dir=data_dir, **keys)
    builder, store, keeping = RunBuilder(plan, torch.device("cpu")), Store(), 0.0
    runs = list(islice(plan.runs(), RUNS.get(name, 1)))
    builder.trial_data(runs[0])

    def timed(owner, method):
        function = getattr(owner, method)

        def timing(*arguments):
            nonlocal keeping
            started = time.process_time()
            answer = function(*arguments)
            keeping += time.process_time() - started
            return answer

        return mock.patch.object(owner, method, timing)

    started = time.process_time()
    for run in runs:
        with store.claims.acquire(run.id) as claim, contextlib.ExitStack() as patches:
            for owner, methods in [
                (builder, ["wishes"]),
                (Keeping, ["__init__", "add", "files"]),
                (claim, ["earlier_files", "free_bytes", "_keep"]),
            ]:
                for method in methods:
                    patches.enter_context(timed(owner, method))
            Attempt([Claimed(run, claim)], builder, lambda _: None, lambda: False).make()
    seconds = time.process_time() - started
    sizes = [file.stat().st_size for file in store.root.glob("kept/*/*")]
    assert len(sizes) == len(runs)
    return seconds / len(runs), keeping / len(runs), max(sizes)


if __name__ == "__main__":
    data_dir = Path(sys.argv[1]).absolute()
    for name in sys.argv[2:] or WORKLOADS:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            seconds, keeping, size = measure(name, data_dir)
        print(
            f"{name}: {seconds / (seconds - keeping):.4f}; a run takes {seconds:.2f} s, of which "
            f"{1000 * keeping:.1f} ms keep {size / 1e6:.2f} MB"
        )
