"""Stores whose scores are known, and ways to look at them."""

import csv
import dataclasses
import json
import zipfile
import zlib
from pathlib import Path

from dgbench.store import Store
from tests.helpers import TOYS, made_up_result, plan_of, train_into

MINE = """
import dgbench as dg
import torch.nn.functional as F

class Mine(dg.Algorithm):
    def loss(self, batch):
        return {sign} * F.cross_entropy(self(batch.x), batch.y)
"""


def trained(root, sign, name="toy", trials=2, without=()):
    """ERM and a class named Mine, which learns with sign 1 and unlearns with -1."""
    file = Path(f"code{sign}", "mine.py").absolute()
    file.parent.mkdir(exist_ok=True)
    file.write_text(MINE.format(sign=sign))
    keys = {"algorithms": ["ERM", "Mine"], "plugins": [str(TOYS), str(file)]}
    train_into(store := Store(root), plan := plan_of(name=name, trials=trials, **keys))
    for run in plan.runs():
        if run.spec.trial in without:
            store.runs.path(run.id, "done").unlink()
    return store


def made_up(root, score, plan=None, **keys):
    """Every run scores `score` percent on north."""
    store, plan = Store(root), plan or plan_of(**keys)
    store.create()
    store.sweeps.save(plan)
    for run in plan.runs():
        result = made_up_result(run, {"north/in": [score] * 3})
        provenance = {**result.provenance, "ended": str(root)}
        store.runs.put(run.id, dataclasses.replace(result, provenance=provenance))
    return store


def scores(dgbench, root, sweep="toy", algorithm="ERM"):
    lines = dgbench("table", sweep, "--store", root, "--format", "csv").stdout.splitlines()
    return [float(row["value"]) for row in csv.DictReader(lines) if row["algorithm"] == algorithm]


def contents(root):
    return {file: file.read_bytes() for file in Path(root).rglob("*") if file.is_file()}


def entries_of(pack):
    with zipfile.ZipFile(pack) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(entries, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile("edited.zip", "w", compression) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return "edited.zip"


def with_header(content, **changes):
    """A result with another header, and a checksum that fits it."""
    header, *sums, _ = content.splitlines(keepends=True)
    body = b"".join([json.dumps(json.loads(header) | changes).encode(), b"\n", *sums])
    return body + b'{"crc32":%d}\n' % zlib.crc32(body)
