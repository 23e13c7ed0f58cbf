"""How a worker's time and memory grow with a table: python -m tests.speed.table_scale

Each size is loaded in a new process, which then trains and evaluates one short run.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

SIZES, COLUMNS, WORDY = (200_000, 2_000_000), 50, 5
SWEEP = """
algorithms = ["ERM"]
datasets = ["big"]
targets = ["site 0"]
trials = 1
candidates = 1
steps = 10

[dataset.big]
kind = "table"
path = "big.csv"
label = "outcome"
domain = "site"
"""


def write_table(path, rows):
    random = np.random.default_rng(0)

    def words(prefix, levels):
        return pa.array([f"{prefix} {i}" for i in range(levels)]).take(
            random.integers(levels, size=rows)
        )

    columns = {"site": words("site", 5), "outcome": words("outcome", 2)}
    columns |= {f"kind {i}": words("kind", 8) for i in range(WORDY)}
    for i in range(COLUMNS - WORDY):
        values = random.normal(size=rows).round(4)
        columns[f"value {i}"] = pa.array(values, mask=random.random(rows) < 0.02 * (i % 2))
    pa.csv.write_csv(pa.table(columns), path)


def peak_bytes():
    """Not getrusage's, which starts at the peak of the process that forked this one."""
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def work(folder):
    import torch

    from dgbench.planning.plan import Plan
    from dgbench.training.run_builder import RunBuilder

    def one_run(name):
        plan = Plan.model_validate_json(Path(folder, name, "plan.json").read_text())
        trainer = RunBuilder(plan, torch.device("cpu")).trainer(next(plan.runs()))
        loaded = time.process_time()
        while not trainer.ended:
            trainer.advance()
        return loaded

    one_run("tiny")  # for every import
    imports, started = peak_bytes(), time.process_time()
    seconds = one_run("big") - started
    print(json.dumps([seconds, peak_bytes() - imports]))


def main():
    from dgbench.launch.worker import worker_variables
    from dgbench.planning.planner import make_plan
    from dgbench.planning.sweep_file import read_origin

    variables = worker_variables(1) | {"PYTHONSAFEPATH": ""}
    print("Rows       Load, CPU s  µs a row  Peak beyond imports  × float32 data")
    for rows in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            for name, size in [("tiny", 100), ("big", rows)]:
                (place := Path(folder, name)).mkdir()
                write_table(place / "big.csv", size)
                (place / "big.toml").write_text(SWEEP)
                plan = make_plan(read_origin(place / "big.toml"))
                (place / "plan.json").write_text(plan.model_dump_json())
            command = [sys.executable, "-m", "tests.speed.table_scale", folder]
            seconds, peak = json.loads(subprocess.check_output(command, env=os.environ | variables))
        print(
            f"{rows:<9,}  {seconds:11.1f}  {1e6 * seconds / rows:8.1f}  {peak / 1e6:16,.0f} MB  "
            f"{peak / (4 * rows * COLUMNS):14.2f}"
        )


if __name__ == "__main__":
    work(sys.argv[1]) if sys.argv[1:] else main()
