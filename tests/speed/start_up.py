"""`--help` and `sweep status` against `import torch`: python -m tests.speed.start_up"""

import contextlib
import subprocess
import sys
import tempfile
import time
from statistics import median

from dgbench.store import Store
from tests.helpers import plan_of, train_into

PAIRS = 5


def seconds(*arguments):
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        train_into(Store(), plan_of(targets=None, trials=3))
        for command in ("--help", "sweep status toy"):
            ratios = [
                seconds("-m", "dgbench", *command.split()) / seconds("-c", "import torch")
                for _ in range(PAIRS)
            ]
            print(f"{command}: {median(ratios):.2f} of importing torch")
