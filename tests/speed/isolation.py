"""What a clean process for each run costs: python -m tests.speed.isolation

The same sweep is launched with ERM, and with a plugin's class that only inherits from ERM.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.helpers import write_sweep

PAIRS = 5
PLUGIN = "from dgbench_plugins.algorithms.erm import ERM\nclass Mine(ERM): pass"
WORKLOADS = {
    "runs of about 10 s": {"trials": 2, "candidates": 2, "steps": 300},
    "tiny runs": {"trials": 2, "candidates": 50, "steps": 10, "backbone": "mlp"},
}


def seconds(algorithm, keys):
    plugins = ["mine.py"] if algorithm == "Mine" else None
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("mine.py").write_text(PLUGIN)
        sweep = write_sweep(
            algorithms=[algorithm], datasets=["BMNISTR-1"], targets=["M0"], plugins=plugins, **keys
        )
        command = [sys.executable, "-m", "dgbench", "sweep", "launch", sweep, "--workers", "1"]
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - started


if __name__ == "__main__":
    for name, keys in WORKLOADS.items():
        pairs = [(seconds("Mine", keys), seconds("ERM", keys)) for _ in range(PAIRS)]
        ratios = sorted(plugin / built_in for plugin, built_in in pairs)
        runs = keys["trials"] * keys["candidates"]
        extra = median(plugin - built_in for plugin, built_in in pairs) / runs
        print(
            f"{runs} {name}: {median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f}) of "
            f"{median(built_in for _, built_in in pairs):.0f} s; {extra * 1000:+.0f} ms a run"
        )
