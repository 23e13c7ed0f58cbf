"""Times an import: python -m tests.importing.scale ALGORITHMS, with 600 runs for each.

They are shaped like DomainBed's on PACS: 3 trials, 20 candidates, 10 holdouts and 18 records.
"""

import itertools
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.importing.sweeps import run

STEPS = (*range(0, 5000, 300), 5000)
HOLDOUTS = [held for size in (1, 2) for held in itertools.combinations(range(4), size)]


def measure(label, *arguments):
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    print(f"{label}: {usage.ru_utime + usage.ru_stime:.1f} s CPU, {usage.ru_maxrss // 1024} MB")


def main(algorithms):
    keys = [f"{domain}_{part}" for domain in range(4) for part in ("in", "out")]
    for algorithm, trial, candidate in itertools.product(range(algorithms), range(3), range(20)):
        resolved = {f"hparam_{i}": random.random() if candidate else 1.0 for i in range(12)}
        for held_out in HOLDOUTS:
            accuracies = {key: [random.random() for _ in STEPS] for key in keys}
            names = {"dataset": "PACS", "algorithm": f"A{algorithm}"}
            run(accuracies, held_out, candidate, trial, STEPS, 4, resolved, **names)
    size = sum(file.stat().st_size for file in Path("sweep").glob("*/*"))
    print(f"{600 * algorithms:,} runs, {size // 10**6} MB")
    measure("import", "-m", "dgbench", "import", "domainbed", "sweep", "--name", "old")
    measure("scores", "-c", "import dgbench; dgbench.read_sweep('old').scores")
    measure("evaluations", "-c", "import dgbench; dgbench.read_sweep('old').evaluations")


if __name__ == "__main__":
    os.environ.pop("DGBENCH_STORE", None)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(int(sys.argv[1]))
