"""Each algorithm's step as a multiple of ERM's: python -m tests.speed.step_times [NAME ...]

On one core, with DomainBed's MNIST network, five sources and 16 of MNISTR's digits from each.
Warm-ups are over, and each algorithm is timed in turns with ERM.
"""

import contextlib
import sys
import tempfile
import time
from statistics import median

from dgbench.planning.algorithms import algorithm_entry
from dgbench.registry import Registry
from tests.helpers import trainer_of

#: Enough for the methods whose steps take turns.
STEPS, PAIRS = 2, 3


def timer(name):
    entry = algorithm_entry(Registry(), name)
    settings = [f"{key} = 1" for key in entry.warmup if key != "swad_every"]
    settings += ["first_stage_step_frac = 0"] * (name == "JTT")
    keys = {"datasets": ["MNISTR"], "targets": ["M0"], "backbone": "mnist-cnn", "optimizer": "adam"}
    tables = "\n".join(["[hparams]", "batch_size = 16", *settings])
    trainer = trainer_of(tables, algorithms=[name], sampler="per-domain", **keys)

    def seconds():
        started = time.process_time()
        for _ in range(STEPS):
            trainer.advance(evaluating=False)
        return time.process_time() - started

    seconds()
    return seconds


if __name__ == "__main__":
    registry = Registry()
    names = [
        n for n in registry.names("algorithm") if not registry.load("algorithm", n).uses_hierarchy
    ]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        erm = timer("ERM")
        for name in sys.argv[1:] or names:
            own = timer(name)
            print(f"{name} {median(own() / erm() for _ in range(PAIRS)):.1f}", flush=True)
