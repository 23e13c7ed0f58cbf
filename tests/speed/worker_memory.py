"""One worker's resident memory as it trains 300 tiny runs.

python -m tests.speed.worker_memory
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.speed.throughput import WORKLOADS


def memory_by_finished_runs(folder):
    (folder / "bench.toml").write_text(f'algorithms = ["ERM"]\ntrials = 1\n{WORKLOADS["tiny"]}')
    command = [sys.executable, "-m", "dgbench", "sweep", "launch", "bench.toml", "--workers", "1"]
    flags = ["--store", "store", "--set", "steps=100", "--set", "eval_every=25"]
    launcher, found = psutil.Popen(command + flags, cwd=folder, stdout=subprocess.DEVNULL), {}
    while launcher.poll() is None:
        finished = len(list(folder.glob("store/runs/*/*.done.jsonl")))
        with suppress(psutil.Error, ValueError):  # no worker yet, or no longer
            found[finished] = max(p.memory_info().rss for p in launcher.children(recursive=True))
        time.sleep(0.2)
    assert launcher.returncode == 0
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        memory = memory_by_finished_runs(Path(temporary))
    for wanted in (10, 50, 100, 200, 290):
        runs = min(memory, key=lambda each, wanted=wanted: abs(each - wanted))
        print(f"after {runs} runs: {memory[runs] / 1e6:.0f} MB")
