"""GradientBoosting against scikit-learn alone: python -m tests.speed.estimators [ROWS ...]

For each size, a new process reads a table and makes one run as a worker does, from the splits to
the stored result. It then gives the library the same rows, already preprocessed, to fit and to
predict. Times are CPU seconds on one thread. Reading is apart, since a worker reads only once.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

from tests.speed.table_scale import peak_bytes

#: Training rows. They are 80% of four of the five sites.
SIZES, TRAINING_SHARE = (250_000, 500_000, 1_000_000), 0.64
NUMBERS, CATEGORIES = 20, 2
SWEEP = """
algorithms = ["GradientBoosting"]
datasets = ["big"]
targets = ["site 0"]
trials = 1
candidates = 1

[dataset.big]
kind = "table"
path = "big.parquet"
label = "outcome"
domain = "site"
"""


def write_table(path, rows):
    """The label is noisy and far from linear, so that boosting takes all of its 100 steps."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, NUMBERS)).astype(np.float32)
    signal = (np.sin(2 * x[:, :10]) + x[:, :10] * x[:, 10:] / 2).sum(axis=1)
    frame = pd.DataFrame(x).add_prefix("value ")
    for name, levels in {"site": 5, **{f"kind {i}": 5 for i in range(CATEGORIES)}}.items():
        names = [f"{name} {i}" for i in range(levels)]
        frame[name] = pd.Categorical.from_codes(random.permutation(rows) % levels, names)
    frame["outcome"] = (signal > random.normal(size=rows)).astype(int)
    frame.to_parquet(path)


def timed(function, *arguments):
    started = time.process_time()
    return function(*arguments), time.process_time() - started


def measure():
    import torch
    from sklearn.ensemble import HistGradientBoostingClassifier

    from dgbench.planning.plan import Plan
    from dgbench.store import Store
    from dgbench.training.attempt import Attempt, Claimed
    from dgbench.training.run_builder import RunBuilder

    plan, store = Plan.model_validate_json(Path("plan.json").read_text()), Store("store")
    builder, [run], seconds = RunBuilder(plan, torch.device("cpu")), plan.runs(), {}
    estimator, imports = builder.method(run).algorithm, peak_bytes()
    _, seconds["read"] = timed(builder.trial_data, run)

    def update(self, batch, update=estimator.update):
        _, seconds["fit"] = timed(update, self, batch)

    with store.claims.acquire(run.id) as claim, mock.patch.object(estimator, "update", update):
        attempt = Attempt([Claimed(run, claim)], builder, lambda _: None, lambda: False)
        _, seconds["run"] = timed(attempt.make)
    peak = peak_bytes() - imports

    trainer = builder.trainer(run)
    data = trainer.run_data
    batch, library = data.draw("main"), HistGradientBoostingClassifier()
    library.set_params(random_state=trainer.algorithm.seed)
    _, seconds["library fit"] = timed(library.fit, batch.x.numpy(), batch.y.numpy())
    rows = np.concatenate(list(data.evaluated.values()))
    probabilities, predicting = timed(library.predict_proba, data.inputs(rows).numpy())
    seconds["library"] = seconds["library fit"] + predicting
    correct = (probabilities.argmax(axis=1) == data.labels[rows]).sum()
    assert correct == store.runs.result(run.id).sums["correct"].sum(), "the models differ"
    print(json.dumps([seconds, peak, list(batch.x.shape), library.n_iter_]))


def main(sizes):
    from dgbench.launch.worker import worker_variables
    from dgbench.planning.planner import make_plan
    from dgbench.planning.sweep_file import read_origin

    variables = worker_variables(1) | {"PYTHONSAFEPATH": ""}
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            write_table(Path(folder, "big.parquet"), round(size / TRAINING_SHARE))
            Path(folder, "big.toml").write_text(SWEEP)
            plan = make_plan(read_origin(Path(folder, "big.toml")))
            Path(folder, "plan.json").write_text(plan.model_dump_json())
            command = [sys.executable, "-m", "tests.speed.estimators", folder]
            said = subprocess.check_output(command, env=os.environ | variables)
        s, peak, (rows, columns), trees = json.loads(said)
        print(
            f"{rows:,} rows, {columns} inputs, {trees} trees: "
            f"fit {s['fit']:.1f} s / {s['library fit']:.1f} s = {s['fit'] / s['library fit']:.2f}; "
            f"run {s['run']:.1f} s / {s['library']:.1f} s = {s['run'] / s['library']:.2f}; "
            f"with {s['read']:.1f} s of reading {(s['run'] + s['read']) / s['library']:.2f}; "
            f"peak {peak / 1e6:,.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    if sys.argv[1:] and Path(sys.argv[1]).is_dir():
        with chdir(sys.argv[1]):
            measure()
    else:
        main([int(each) for each in sys.argv[1:]] or SIZES)
