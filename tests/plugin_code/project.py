"""A user's project: small plugin files in the current folder, and edits to them."""

import csv
import os
from pathlib import Path

HEADER = """
import json
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import dgbench as dg

HERE = Path(__file__).parent
"""

#: Two classes so far apart that any model which learns at all scores 1. One that cannot scores 0.5.
DATASET = """
class Apart(dg.Dataset):
    domains, classes, input_shape = ("a", "b", "c"), ("no", "yes"), (2,)
    backbone, steps, eval_every = "mlp", 10, 10
    space = {"lr": 0.03, "batch_size": 16}

    def examples(self, domain, trial):
        y = np.arange(20) % 2
        noise = np.random.default_rng([ord(domain), trial]).normal(0, 0.1, (20, 2))
        return dg.Examples(4.0 * y[:, None] - 2 + noise, y, out=np.arange(20) < 4)
"""

#: It scores 1 if `sign` is 1, and 0 if it is -1.
ALGORITHM = """
class {name}(dg.Algorithm):
    def loss(self, batch):
        return F.cross_entropy({sign} * self(batch.x), batch.y)
"""


def write(path, *parts):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("\n".join([HEADER, *parts]))


def algorithm(sign="1", name="Mine"):
    return ALGORITHM.format(name=name, sign=sign)


def edit(path, old, new):
    """Keeps the file's time, as an edit within the same second does."""
    text, before = Path(path).read_text(), Path(path).stat()
    assert old in text
    Path(path).write_text(text.replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def sweep(algorithms, plugins, rest="", trials=1):
    Path("s.toml").write_text(
        f"algorithms = {algorithms}\nplugins = {plugins}\ndatasets = ['Apart']\n"
        f"targets = ['a']\ntrials = {trials}\ncandidates = 1\n{rest}"
    )


def launch(dgbench, *flags, sweep="s.toml", exits=0):
    return dgbench("sweep", "launch", sweep, "--workers", 1, *flags, exits=exits)


def scores(dgbench, *flags):
    """By algorithm: its score in each trial, and whether it is marked as outdated."""
    found = {}
    for line in csv.DictReader(
        dgbench("table", "s", "--format", "csv", *flags).stdout.splitlines()
    ):
        values, _ = found.setdefault(line["algorithm"], ([], line.get("outdated") == "True"))
        values.append(float(line["value"]))
    return found
