"""The whole of `dgbench sweep launch` against a bare loop that does the same work.

    python -m tests.speed.throughput --data-dir DIR [WORKLOAD ...]

DIR holds MNIST and PACS. Each pair starts from an empty store and an empty cache, and pairs take
turns at going first. The machine should be otherwise idle.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import torch

import dgbench as dg
from dgbench.launch.worker import worker_variables
from dgbench.planning.planner import make_plan
from dgbench.planning.sweep_file import read_origin
from dgbench.training.run_builder import RunBuilder

WORKERS = 2
WORKLOADS = {
    "bmnistr": """
        datasets = ["BMNISTR-1"]
        candidates = 1
        steps = 900
    """,
    "rotated": """
        datasets = ["RotatedMNIST"]
        targets = ["0", "75"]
        candidates = 1
        steps = 24
    """,
    "pacs": """
        datasets = ["PACS"]
        targets = ["art_painting", "cartoon"]
        backbone = "timm/resnet18.a1_in1k"
        candidates = 1
        steps = 16
        hparams.batch_size = 8
    """,
    "tiny": """
        datasets = ["MNISTR"]
        backbone = "mlp"
        backbone_options = { width = 32, hidden_layers = 1 }
        optimizer = "adam"
        candidates = 50
        steps = 1000
        eval_every = 250
    """,
}
#: Of PACS, or each evaluation would take minutes.
ONE_IMAGE_IN = 10


def prepare(name, folder, data_dir):
    """Writes the sweep, and the same runs and data for the bare loop."""
    (folder / "data/PACS").mkdir(parents=True)
    (folder / "data/MNIST").symlink_to(data_dir / "MNIST")
    for file in dg.image_files(data_dir / "PACS")[::ONE_IMAGE_IN] if name == "pacs" else ():
        link = folder / "data" / Path(file).relative_to(data_dir)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file)
    (folder / "bench.toml").write_text(f'algorithms = ["ERM"]\ntrials = 1\n{WORKLOADS[name]}')
    origin = read_origin(folder / "bench.toml")
    plan = make_plan(origin.model_copy(update={"data_dir": str(folder / "data")}))
    runs = list(plan.runs())
    data = RunBuilder(plan, torch.device("cpu"), rehearsal=True).trial_data(runs[0])
    x = np.array(data.x.paths) if isinstance(data.x, dg.Images) else data.x.numpy()
    domain = np.repeat(range(len(data.spans)), [s.stop - s.start for s in data.spans.values()])
    np.savez(folder / "data.npz", x=x, y=data.labels, domain=domain)
    plain = [
        run.spec.model_dump(include={"sampler", "optimizer", "steps", "eval_every"})
        | run.spec.hparams
        | {"backbone": run.spec.backbone.title, "target": data.domains.index(run.spec.held_out[0])}
        for run in runs
    ]
    (folder / "runs.json").write_text(json.dumps(plain))
    return len(runs)


def timed(commands, folder, variables):
    """Seconds, and the peak memory of all its processes."""
    started, peak = time.perf_counter(), 0
    with (folder / "log").open("w") as log:
        how = {"cwd": folder, "env": os.environ | variables, "stdout": log, "stderr": log}
        processes = [psutil.Popen(command, **how) for command in commands]
    while running := psutil.wait_procs(processes, timeout=2)[1]:
        with suppress(psutil.Error):
            family = [each for p in running for each in (p, *p.children(recursive=True))]
            memory = [each.memory_info() for each in family]
            peak = max(peak, sum(each.rss - each.shared for each in memory))
    seconds = time.perf_counter() - started
    assert not any(p.returncode for p in processes), (folder / "log").read_text()
    return seconds, peak


def measure(name, data_dir, pairs):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        os.environ["DGBENCH_CACHE"] = str(folder / "cache")
        runs, bare = prepare(name, folder, data_dir), Path(__file__).with_name("bare.py")
        command = [sys.executable, "-m", "dgbench", "sweep"]
        flags = ["bench.toml", "--data-dir", "data", "--workers", str(WORKERS)]
        scripts = [[sys.executable, bare, folder, str(i), str(WORKERS)] for i in range(WORKERS)]
        sides = {
            "dgbench": ([[*command, "launch", *flags]], {}),
            "bare": (scripts, worker_variables(1)),
        }
        said = subprocess.run(
            [*command, "plan", *flags, "--estimate"],
            cwd=folder,
            text=True,
            capture_output=True,
            check=True,
        )
        found = {side: [] for side in sides}
        for pair in range(pairs):
            for side in list(sides)[:: -1 if pair % 2 else 1]:
                for leftover in ("results", "cache"):
                    shutil.rmtree(folder / leftover, ignore_errors=True)
                found[side].append(timed(sides[side][0], folder, sides[side][1]))
    ratios = [ours[0] / theirs[0] for ours, theirs in zip(*found.values(), strict=True)]
    print(
        f"{name}, {runs} runs: median ratio {median(ratios):.3f} of", *(f"{r:.3f}" for r in ratios)
    )
    for side, each in found.items():
        seconds, peaks = zip(*each, strict=True)
        print(f"  {side}: {median(seconds):.1f} s, peak {max(peaks) / 1e6:,.0f} MB of its own")
    print(" ", re.search(r"Estimate: [^,]*? (?=on)", said.stdout)[0], flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--data-dir", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--pairs", type=int, default=5)
    arguments = parser.parse_args()
    for workload in arguments.workloads:
        measure(workload, arguments.data_dir, arguments.pairs)
