"""Replayed against eager steps, on a GPU: python -m tests.speed.replay [sweep|steps] [STEPS]

`sweep` times 32 runs of AFLAC's network as a whole command. `steps` times a step of every
replayable built-in. The data are random, with the shapes and the recipe of MNISTR.
"""

import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

SWEEP = """
algorithms = {algorithms}
datasets = ["digits"]
targets = ["0"]
trials = {trials}
candidates = 1
steps = {steps}
backbone = "mnistr-cnn"
eval_every = 100
sampler = "{sampler}"
optimizer = "{optimizer}"
dataset.digits = {{ kind = "arrays", path = "digits.npz" }}

[hparams]
lr = 5e-4
batch_size = {batch_size}
"""
AFLACS_RECIPE = {"sampler": "pooled", "optimizer": "rmsprop", "batch_size": 128}
BY_DOMAIN = {"sampler": "per-domain", "optimizer": "adam", "batch_size": 26}


def written(folder, algorithms, trials, steps, recipe=AFLACS_RECIPE, more=""):
    """The data are of a built-in kind, since runs with a plugin's code share no worker."""
    random, y = np.random.default_rng(0), np.arange(6000) % 10
    x = random.random((10, 1, 16, 16))[y] + random.normal(size=(6000, 1, 16, 16))
    np.savez(
        Path(folder, "digits.npz"), x=x.astype(np.float32), y=y, domain=np.arange(6000) // 1000
    )
    text = SWEEP.format(algorithms=algorithms, trials=trials, steps=steps, **recipe)
    (path := Path(folder, "digits.toml")).write_text(text + more)
    return path


def time_sweep(folder, steps, flags):
    from dgbench.store import Store

    sweep, seconds = written(folder, ["AFLAC"], 32, steps), {}
    for way, flag in [("replayed", []), ("eager", ["--no-replay"])]:
        store, start = Store(Path(folder, way)), time.perf_counter()
        command = ["-m", "dgbench", "sweep", "launch", sweep, "--store", store.root, *flag, *flags]
        subprocess.run([sys.executable, *command], check=True, stdout=subprocess.DEVNULL)
        seconds[way] = time.perf_counter() - start
        made = [store.runs.result(run.id).provenance for run in store.sweeps.plan("digits").runs()]
        reasons = dict(Counter(each.get("why_eager", "replayed") for each in made))
        most = max(each.get("runs_at_once", 1) for each in made)
        print(f"{way}: {seconds[way]:.1f} s, up to {most} in a worker; {reasons}", flush=True)
    print(f"32 runs of {steps} steps: {seconds['eager'] / seconds['replayed']:.1f} times as fast")


def time_steps(folder, steps, names):
    import torch

    from dgbench.planning.planner import make_plan
    from dgbench.planning.sweep_file import read_origin
    from dgbench.training.devices import find_device
    from dgbench.training.run_builder import RunBuilder
    from tests.replay.test_built_ins import REGISTRY, REPLAYABLE

    def seconds_for(trainer, count):
        start = time.perf_counter()
        for _ in range(count):
            trainer.advance(evaluating=False)
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter() - start

    for name in names or REPLAYABLE:
        cls = REGISTRY.load("algorithm", name)
        if cls.uses_hierarchy or cls.refine:
            continue
        recipe = AFLACS_RECIPE if name.startswith("AFLAC") else BY_DOMAIN
        more = f'[hparams."{name}"]\n' + "".join(f"{each} = 1\n" for each in cls.warmup)
        sweep = written(folder, [name], 1, 10_000, recipe, more)
        plan = make_plan(read_origin(sweep), lambda _: None)
        line = f"{name:14}"
        for replay, count in [(False, max(1, steps // 5)), (True, steps)]:
            builder = RunBuilder(plan.model_copy(update={"replay": replay}), find_device())
            trainer = builder.trainer(next(plan.runs()))
            start = seconds_for(trainer, 70 if replay else 4)  # both of DANN's phases get checked
            line += f" {1000 * seconds_for(trainer, count) / count:6.2f} ms"
        print(
            f"{line}, after {start:.2f} s for 70 steps;", trainer.replayer.provenance(), flush=True
        )


if __name__ == "__main__":
    mode, steps, *rest = sys.argv[1:] + ["sweep", None][len(sys.argv) - 1 :]
    with tempfile.TemporaryDirectory() as scratch:
        if mode == "sweep":
            time_sweep(scratch, int(steps or 10_000), rest)
        else:
            time_steps(scratch, int(steps or 100), rest)
