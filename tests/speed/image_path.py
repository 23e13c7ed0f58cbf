"""Augmented PACS images a second on one core, against torchvision's ImageFolder.

python -m tests.speed.image_path DATA_DIR
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torchvision.datasets import ImageFolder

import dgbench as dg
from dgbench.launch.worker import worker_variables
from dgbench.training.data.images import Loader, PixelCache
from tests.speed.bare import image_pipelines

BATCH_SIZE, BATCHES, PAIRS = 96, 6, 5


def rate(make_batch, batches):
    started = time.perf_counter()
    for seed, rows in enumerate(batches):
        assert make_batch(rows, seed).shape == (BATCH_SIZE, 3, 224, 224)
    return batches.size / (time.perf_counter() - started)


def main(root):
    folder, cpu = ImageFolder(root, image_pipelines()[True]), torch.device("cpu")
    images = dg.Images([path for path, _ in folder.samples], as_domainbed=True)
    started = time.perf_counter()
    pixels = PixelCache([images], is_threaded=False)
    print(f"Checking and caching {len(images):,} images: {time.perf_counter() - started:.0f} s")
    paths = {
        "ImageFolder": lambda rows, seed: torch.stack([folder[row][0] for row in rows]),
        "cached": Loader(images, cpu, pixels).load,
        "from the files": Loader(images, cpu, None).load,
    }
    random, rates = np.random.default_rng(0), {name: [] for name in paths}
    for _ in range(PAIRS):
        batches = random.integers(len(images), size=(BATCHES, BATCH_SIZE))
        for name, make_batch in paths.items():
            rates[name].append(rate(make_batch, batches))
    for name, each in rates.items():
        ratio = median(np.divide(each, rates["ImageFolder"]))
        print(f"{name:15} {median(each):6,.0f} a second, {ratio:.2f} times")


if __name__ == "__main__":
    if os.environ.get("OMP_NUM_THREADS") == "1" and "DGBENCH_CACHE" in os.environ:
        main(Path(sys.argv[1], "PACS"))
    else:  # again, in a worker's environment
        with tempfile.TemporaryDirectory() as cache:
            variables = worker_variables(1) | {"DGBENCH_CACHE": cache, "PYTHONSAFEPATH": ""}
            command = [sys.executable, "-m", "tests.speed.image_path", *sys.argv[1:]]
            subprocess.run(command, env=os.environ | variables, check=True)
