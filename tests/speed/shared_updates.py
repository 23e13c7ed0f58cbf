"""What training ERM, SWAD and SMA together saves: python -m tests.speed.shared_updates

One process trains the three runs together and then one by one, several times, and checks that
both ways give the same figures.
"""

import contextlib
import tempfile
import time
from statistics import median

import torch

from dgbench.training.run_builder import RunBuilder
from tests.helpers import assert_same_evaluations, finish, plan_of

PAIRS = 3
WORKLOADS = {"its CNN": {"steps": 300}, "a tiny MLP": {"steps": 1000, "backbone": "mlp"}}


def together(builder, runs):
    trainer = builder.trainer(runs[0])
    for run in runs[1:]:
        trainer.join(builder.method(run))
    finish(trainer)
    return [trainer.result({}, scoring) for scoring in trainer.scorings]


def ratio(builder, runs):
    started = time.process_time()
    shared = together(builder, runs)
    between = time.process_time()
    alone = [finish(builder.trainer(run)) for run in runs]
    ended = time.process_time()
    for pair in zip(shared, alone, strict=True):
        assert_same_evaluations(*pair)
    return (between - started) / (ended - between)


if __name__ == "__main__":
    sweep = {"algorithms": ["ERM", "SWAD", "SMA"], "datasets": ["BMNISTR-1"], "targets": ["M0"]}
    for name, keys in WORKLOADS.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            plan = plan_of(**sweep, **keys, plugins=None)
            builder, runs = RunBuilder(plan, torch.device("cpu")), list(plan.runs())
            builder.trainer(runs[0]).advance()  # loads the data, and warms torch
            ratios = sorted(ratio(builder, runs) for _ in range(PAIRS))
        print(f"BMNISTR-1, {name}: {median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})")
