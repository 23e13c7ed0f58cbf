"""The fixed cost of commands, against importing torch: python -m tests.speed.start_up"""

import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
from statistics import median

from dgbench.store import Store
from tests.helpers import plan_of, train_into, write_sweep

PAIRS = 9
ONE_ADAM_STEP = """
import torch
weight = torch.zeros(1, requires_grad=True)
optimizer = torch.optim.Adam([weight])
weight.sum().backward()
optimizer.step()
"""


def seconds(*arguments):
    shutil.rmtree("empty", ignore_errors=True)
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - started


def compare(command, script, its_name):
    pairs = [
        (seconds("-m", "dgbench", *command.split()), seconds("-c", script)) for _ in range(PAIRS)
    ]
    ratios = [ours / bare for ours, bare in pairs]
    print(
        f"{command}: {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) of {its_name};",
        f"{median(ours for ours, _ in pairs):.1f} s",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        train_into(Store(), plan_of(targets=None, trials=3))
        for command in ("--help", "sweep status toy"):
            compare(command, "import torch", "importing torch")
        write_sweep(name="one", datasets=["BMNISTR-1"], targets=["M30"], steps=2, plugins=None)
        launch = "sweep launch one.toml --store empty --device cpu"
        compare(launch, ONE_ADAM_STEP, "importing torch and making one Adam step")
