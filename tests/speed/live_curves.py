"""The share of a run's time that its live curves take: python -m tests.speed.live_curves

Every evaluation is written on its own, which is the worst case.
"""

import contextlib
import tempfile
import time

import numpy as np
import torch

from dgbench.store import Store
from dgbench.training import live
from dgbench.training.run_builder import RunBuilder
from tests.helpers import plan_of
from tests.own_files import sweep_keys


def arrays(classes, metric):
    """The smallest network. To select by AUROC, it also writes score histograms."""
    random, rows = np.random.default_rng(0), np.arange(6000)
    y = random.integers(classes, size=len(rows))
    x = random.normal(size=(classes, 20))[y] + random.normal(size=(len(rows), 20))
    np.savez(path := f"{classes}.npz", x=x, y=y, domain=rows % 4)
    keys = {"steps": 1000, "eval_every": 100, "select_metric": metric}
    return sweep_keys({"kind": "arrays", "path": path}, **keys)


def share(keys):
    plan, spent = plan_of(**keys), 0.0
    builder = RunBuilder(plan, torch.device("cpu"))
    trainer = builder.trainer(run := next(plan.runs()))
    with Store().claims.acquire(run.id) as claim:
        began = time.process_time()
        while not trainer.ended:
            trainer.advance()
            if trainer.evaluated_steps[-1:] == [trainer.step]:
                started = time.process_time()
                live.report(builder, trainer, trainer.own, claim)
                spent += time.process_time() - started
        return spent / (time.process_time() - began)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, keys in {
            "MNISTR": {"datasets": ["MNISTR"], "targets": ["M0"], "steps": 500, "eval_every": 100},
            **{
                f"{n} classes, {m}": arrays(n, m)
                for m in ("accuracy", "auroc")
                for n in (2, 10, 100)
            },
        }.items():
            print(f"{name}: {share(keys):.2%}", flush=True)
