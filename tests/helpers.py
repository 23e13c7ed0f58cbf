import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from dgbench.cli import main
from dgbench.launch.worker import Worker
from dgbench.planning.planner import make_plan
from dgbench.planning.sweep_file import read_origin
from dgbench.store import Store
from dgbench.store.results import Result
from dgbench.training.attempt import Claimed
from dgbench.training.refining.attempt import RefiningAttempt
from dgbench.training.run_builder import RunBuilder
from tests import forks

ROOT = Path(__file__).parents[1]
TOYS = Path(__file__).with_name("toys.py")
ACCELERATORS = [
    pytest.param(name, marks=[pytest.mark.gpu, pytest.mark.skipif(not found, reason=f"no {name}")])
    for name, found in [
        ("cuda", torch.cuda.is_available()),
        ("mps", torch.backends.mps.is_available()),
    ]
]


def write_sweep(tables="", name="toy", **keys):
    """A small sweep file in the current folder. A key that is None is left out."""
    keys = {
        "algorithms": ["ERM"],
        "datasets": ["Blobs"],
        "targets": ["north"],
        "trials": 1,
        "candidates": 1,
        "plugins": [str(TOYS)],
    } | keys
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items() if value is not None]
    path = Path(f"{name}.toml")
    path.write_text("\n".join([*lines, tables]), encoding="utf-8")
    return path


def hierarchy_table(
    groups="{ furry = ['cat', 'dog'], slimy = ['eel'] }", rest="coarse = ['south', 'west']"
):
    """Lays groups over Blobs. With the target north, east is the one exact source."""
    return f"[hierarchy.Blobs]\ngroups = {groups}\n{rest}\n"


def plan_of(tables="", *, overrides=(), warn=lambda _: None, data_dir=None, **keys):
    origin = read_origin(write_sweep(tables, **keys))
    update = {"overrides": tuple(overrides), "data_dir": data_dir and str(data_dir)}
    return make_plan(origin.model_copy(update=update), warn)


def trainer_of(tables="", device="cpu", **keys):
    """A trainer for the sweep's first run."""
    plan = plan_of(tables, **keys)
    return RunBuilder(plan, torch.device(device)).trainer(next(plan.runs()))


def finish(trainer):
    while not trainer.ended:
        trainer.advance()
    return trainer.result({})


def interrupted_at(step, **keys):
    """A new trainer, restored from the checkpoint that another saved after this many steps."""
    first, file = trainer_of(**keys), io.BytesIO()
    for _ in range(step):
        first.advance()
    first.save(file)
    file.seek(0)
    second = trainer_of(**keys)
    second.restore(file)
    return second


def train_into(store, plan):
    """Fills a store in this process, for tests that are not about workers."""
    builder = RunBuilder(plan, torch.device("cpu"))
    store.create()
    store.sweeps.save(plan)
    for run in plan.runs():
        if run.parents:
            refine_into(store, run, builder)
            continue
        trainer = builder.trainer(run, builder.wishes(run))
        finish(trainer)
        with store.claims.acquire(run.id) as claim:
            claim.finish(trainer.result(builder.provenance(run)), trainer.files())


def refine_into(store, run, builder, should_stop=lambda: False):
    """Returns the attempt's last event."""
    events = []
    with store.claims.acquire(run.id) as claim:
        RefiningAttempt(store, [Claimed(run, claim)], builder, events.append, should_stop).make()
    return events[-1]


def assert_same_evaluations(first, second):
    assert list(first.steps) == list(second.steps)
    assert list(first.splits) == list(second.splits)
    assert first.sums.keys() == second.sums.keys()
    for name in first.sums:
        np.testing.assert_array_equal(first.sums[name], second.sums[name], err_msg=name)


def ledger():
    """(worker, step) for every step that any worker has made."""
    lines = Path("ledger").read_text().split("\n")[:-1] if Path("ledger").exists() else []
    return [tuple(map(int, line.split())) for line in lines]


def code_blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def let_workers_run_here(monkeypatch, stop_flag=threading.Event):
    """Keeps a worker from taking over this process's handling of signals and crashes."""
    monkeypatch.setattr(Worker, "_watch_for_stop", lambda *_: stop_flag())
    monkeypatch.setattr("faulthandler.enable", lambda: None)


def events(store):
    texts = (file.read_text() for file in store.root.rglob("*.events"))
    return [json.loads(line) for text in texts for line in text.splitlines()]


def assert_same_as_undisturbed(dgbench, store, plan):
    alone = Store("alone")
    Path("hurry").touch()
    train_into(alone, plan)
    for run in plan.runs():
        assert_same_evaluations(store.runs.result(run.id), alone.runs.result(run.id))
    tables = [dgbench("table", "toy", "--format", "csv", "--store", s.root) for s in (store, alone)]
    assert tables[0].stdout == tables[1].stdout
    assert not list(store.root.rglob("checkpoint*"))


def provenance_as_planned(run):
    identities = {each.role: each.identity for each in run.algorithm.code or ()}
    return {"source_hash": run.algorithm.source_hash, "code": {"identities": identities}}


def made_up_result(run, correct, steps=(4, 8, 12), state="done"):
    """`correct` maps "domain/split" to right answers out of 100 at each step; the default is 0."""
    splits = [(domain, "out") for domain in run.dataset.domains]
    splits += [(domain, "in") for domain in run.spec.held_out]
    counts = np.array([correct.get("/".join(s), [0] * len(steps)) for s in splits], dtype=float)
    counts = counts.reshape(len(splits), len(steps), 1)
    return Result(
        state=state,
        spec=run.spec.model_dump(mode="json"),
        provenance=provenance_as_planned(run),
        steps=list(steps),
        splits=splits,
        sums={"examples": np.full_like(counts, 100), "correct": counts},
    )


def skip_outside_ci(reason):
    (pytest.fail if os.environ.get("DGBENCH_REQUIRE_SHARED") else pytest.skip)(reason)


def compile_latex(text):
    """Returns the log."""
    if not shutil.which("pdflatex"):
        skip_outside_ci("needs pdflatex")
    Path("paper.tex").write_text(text, encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout.decode(errors="replace")
    return Path("paper.log").read_text(errors="replace")


def wait_for(condition, seconds=120, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return value


class Commands:
    """The real command line. Workers are real submitit processes either way."""

    def __init__(self):
        self._started = []

    def __call__(self, *arguments, exits=0, stdin=None):
        """In this process, which has imported torch already."""
        result = CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)
        assert result.exit_code == exits, result.output
        return result

    def json(self, *arguments):
        return json.loads(self(*arguments, "--format", "json").stdout)

    def start(self, *arguments, **environment):
        """In a process group of its own, as a terminal would."""
        process = forks.start(
            [sys.executable, "-m", "dgbench", *map(str, arguments)],
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self._started.append(process)
        return process

    def end_all(self):
        for process in self._started:
            if not process.stdout.closed:  # else it was waited for, with all that shared its pipe
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.communicate()
