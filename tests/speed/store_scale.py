"""How `sweep plan`, `status` and `table` grow with the store.

    python -m tests.speed.store_scale [RUNS ...]

It builds a store of each size, with made-up results of 20 evaluations on 4 domains of 10 classes,
runs each real command on it, and prints the growth as a ratio to the growth in runs.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

from dgbench.api.metric import SUMS
from dgbench.store import Store
from dgbench.store.results import Result
from tests.helpers import TOYS, plan_of

EVALUATIONS, CLASSES = 20, 10
COMMANDS = ["sweep plan toy.toml", "sweep status toy", "table toy"]
# A process starts with its parent's peak memory, so a small one stands between.
MEASURE = """
import os, subprocess, sys
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def build(runs):
    """5 trials × 25 candidates × 4 targets is 500 runs for each algorithm."""
    variants = [f"ERM-{number}" for number in range(runs // 500)]
    tables = [
        f"[algorithm.{label}]\nbase = 'ERM'\n[hparams.{label}]\nbatch_size = {number + 2}\n"
        for number, label in enumerate(variants)
    ]
    plan = plan_of(
        "".join(tables),
        algorithms=variants,
        targets=None,
        trials=5,
        candidates=25,
        steps=EVALUATIONS * 100,
        eval_every=100,
        plugins=[str(TOYS)],
    )
    store, generator = Store(), np.random.default_rng(0)
    store.create()
    store.sweeps.save(plan)
    shape = (5, EVALUATIONS, CLASSES)
    pool = [
        {name: generator.integers(50, 100, shape).astype(float) for name in SUMS}
        | dict.fromkeys(["examples", "predicted"], np.full(shape, 100.0))
        | {"loss": generator.random(shape)}
        for _ in range(50)
    ]
    for number, run in enumerate(plan.runs()):
        splits = [(domain, "out") for domain in run.dataset.domains]
        result = Result(
            state="done",
            spec=run.spec.model_dump(mode="json"),
            provenance={"source_hash": run.algorithm.source_hash, "code": {}, "seconds": 1.0},
            steps=list(range(100, run.spec.steps + 1, 100)),
            splits=[*splits, (run.spec.held_out[0], "in")],
            sums=pool[generator.integers(len(pool))],
            log=[{"loss": 0.123456789}] * EVALUATIONS,
        )
        path = store.runs.path(run.id, "done")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(result.encode())
        built = number + 1
    assert built == runs, f"give a multiple of 500, not {runs}"


def measure(command):
    """Wall seconds, CPU seconds and peak megabytes."""
    began = time.perf_counter()
    dgbench = [sys.executable, "-m", "dgbench", *command.split()]
    printed = subprocess.check_output([sys.executable, "-c", MEASURE, *dgbench])
    return time.perf_counter() - began, *map(float, printed.split())


def main(sizes):
    figures, home = {}, Path.cwd()
    for runs in sizes:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            os.environ["DGBENCH_STORE"] = str(Store().root)
            build(runs)
            figures[runs] = [measure(command) for command in COMMANDS]
            os.chdir(home)
    rows = []
    for position, command in enumerate(COMMANDS):
        least = figures[sizes[0]][position]
        for runs in sizes:
            wall, cpu, memory = figures[runs][position]
            growth = runs / sizes[0]
            ratios = cpu / least[1] / growth, memory / least[2] / growth
            rows.append([command, runs, wall, cpu, round(memory), *ratios])
    header = ["command", "runs", "s", "CPU s", "MB", "CPU per run, ×", "MB per run, ×"]
    print(tabulate(rows, header, "pipe", floatfmt=".2f"))


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]] or [5_000, 50_000])
