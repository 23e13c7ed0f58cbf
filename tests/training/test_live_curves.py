"""Following a run that has no result yet, and TensorBoard's files."""

import itertools
import math
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import dgbench as dg
from dgbench.report import tensorboard
from dgbench.store.results import Result
from dgbench.training.attempt import Attempt, Claimed
from dgbench.training.run_builder import RunBuilder
from tests.helpers import finish, plan_of, skip_outside_ci

SOURCES = ["east", "south", "west"]


def launched(store, tables="", **keys):
    store.create()
    store.sweeps.save(plan := plan_of(tables, **keys))
    return plan, next(plan.runs())


def train(store, plan, at=(), stop_at=None):
    """Trains the first run. `at[N]` is called in the attempt's step N + 1, once N is reported."""
    run, steps = next(plan.runs()), itertools.count(1)

    def should_stop():
        step = next(steps)
        dict(at).get(step - 1, lambda: None)()
        return step == stop_at

    with store.claims.acquire(run.id) as claim:
        builder = RunBuilder(plan, torch.device("cpu"))
        Attempt([Claimed(run, claim)], builder, lambda _: None, should_stop, 0).make()


def by_hand(plan, name="correct", splits=tuple((source, "out") for source in SOURCES)):
    """The mean over splits at steps 4, 8 and 12 of an undisturbed run, and its training loss."""
    result = finish(RunBuilder(plan, torch.device("cpu")).trainer(next(plan.runs())))
    rows = [result.splits.index(split) for split in splits]
    shares = result.sums[name][rows].sum(axis=2) / result.sums["examples"][rows].sum(axis=2)
    return shares.mean(axis=0), [means["loss"] for means in result.log]


def test_a_running_run_shows_its_curves_and_reaches_no_table(store, dgbench):
    (plan, run), seen = launched(store), {}

    def look():
        sweep = dg.read_sweep("toy")
        seen.update(
            logs=dgbench("sweep", "logs", "toy", "--run", run.id[:6]).stdout,
            csv=dgbench("table", "toy", "--format", "csv").stdout,
            curves=sweep.curves(),
            **{name: getattr(sweep, name) for name in ("runs", "scores", "evaluations")},
        )

    assert "not begun" in dgbench("sweep", "logs", "toy", "--run", run.id).stdout
    assert dg.read_sweep("toy").curves().empty
    train(store, plan, {9: look})
    (accuracy, loss), curves = by_hand(plan), seen["curves"]
    assert list(seen["runs"]["state"]) == ["running"]
    assert curves[["state", "step"]].to_numpy().tolist() == [["running", 4], ["running", 8]]
    assert list(curves["validation/accuracy"]) == pytest.approx(accuracy[:2])
    assert list(curves["validation/loss"]) == pytest.approx(by_hand(plan, "loss")[0][:2])
    assert list(curves["train/loss"]) == loss[:2]
    assert "running, at step 9 of 12" in seen["logs"]
    assert seen["logs"].splitlines()[-1].split()[:3] == [
        "8",
        f"{loss[1]:.4g}",
        f"{accuracy[1]:.4g}",
    ]
    assert len(seen["csv"].splitlines()) == 1
    assert seen["evaluations"].empty
    assert seen["scores"]["value"].isna().all()
    ended = dg.read_sweep("toy").curves(run.id)
    assert ended[:2].drop(columns="state").equals(curves.drop(columns="state"))
    assert not list(store.root.rglob("curves.jsonl"))


def test_a_paused_run_keeps_its_curves_until_it_is_started_over(store, dgbench):
    plan, run = launched(store, select_metric="auroc")
    sweep, seen = dg.read_sweep("toy"), []
    train(store, plan, stop_at=5)
    assert list(sweep.runs["state"]) == ["paused"]
    assert "paused after step 5 of 12" in sweep.logs(run.id)
    with store.claims.acquire(run.id):  # a worker that is still loading its data
        assert list(sweep.curves()["step"]) == [4]
    train(store, plan, {1: lambda: seen.append(list(sweep.curves()["step"]))}, stop_at=4)
    assert (seen, list(sweep.curves()["step"])) == ([[4]], [4, 8])
    assert sweep.curves(per_domain=True).filter(like="auroc").notna().sum().tolist() == [2] * 4
    assert len(list(store.root.rglob("curves.jsonl"))) == 1
    with store.claims.acquire(run.id) as claim:
        claim.start_over()
    assert sweep.curves().empty
    assert list(dg.read_sweep("toy").runs["state"]) == ["missing"]


def test_the_file_holds_no_target_is_no_result_and_may_be_cut_anywhere(store):
    plan, run = launched(store)
    train(store, plan, stop_at=9)
    [file] = store.root.rglob("curves.jsonl")
    content = file.read_bytes()
    first = content.index(b"\n", content.index(b"crc32")) + 1
    assert b"north" not in content
    with pytest.raises(ValueError, match="does not describe a run"):
        Result.decode(content[:first]).check_is_of(run.id, "done")
    for end in [*range(0, len(content), 37), first - 1, first, len(content) - 1]:
        file.write_bytes(content[:end])
        _, figures = store.claims.so_far(run.id)
        assert (figures and figures.steps) == ([4] if end >= first else None)


def test_a_failed_run_shows_how_far_it_came(store):
    plan, run = launched(store, algorithms=["Faulty"])
    train(store, plan)
    sweep = dg.read_sweep("toy")
    assert sweep.curves()[["state", "step"]].to_numpy().tolist() == [["failed", 4]]
    assert all(text in sweep.logs(run.id) for text in ["validation/accuracy", "the toy broke"])


@pytest.fixture
def events():
    """Opens a run's folder with TensorBoard's own reader. Calling the result reads on."""
    try:
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    except ImportError:
        skip_outside_ci("needs tensorboard")

    def reader(folder):
        accumulator = EventAccumulator(str(folder))
        return lambda: {
            tag: {each.step: each.value for each in accumulator.Scalars(tag)}
            for tag in accumulator.Reload().Tags()["scalars"]
        }

    return reader


def test_tensorboard_follows_a_run_and_shows_its_target_only_if_asked(store, dgbench, events):
    plan, run = launched(store, '[algorithm."../A/B"]\nbase = "ERM"', algorithms=["../A/B"])
    train(store, plan, stop_at=5)
    assert dgbench("sweep", "tensorboard", "toy", "--watch").stdout == "toy-tensorboard\n"
    folder = Path("toy-tensorboard/Blobs/without-north/_._A_B", f"trial0-candidate0-{run.id}")
    read = events(folder)
    assert list(read()["train/loss"]) == [4]
    train(store, plan)
    for _ in range(2):
        dgbench("sweep", "tensorboard", "toy")
    (accuracy, loss), shown = by_hand(plan), read()
    assert shown["train/loss"] == pytest.approx(dict(zip([4, 8, 12], loss, strict=True)))
    assert list(shown["validation/accuracy"].values()) == pytest.approx(accuracy)
    west = by_hand(plan, splits=[("west", "out")])[0]
    assert list(shown["validation/accuracy/west"].values()) == pytest.approx(west)
    assert not [tag for tag in shown if "target" in tag or "north" in tag]

    with pytest.warns(UserWarning, match="tuning on the target"):
        dg.read_sweep("toy").tensorboard(with_targets=True)
    north = by_hand(plan, splits=[("north", "in")])[0]
    assert list(events(folder)()["target/accuracy"].values()) == pytest.approx(north)
    dgbench("sweep", "tensorboard", "toy")
    assert events(folder)() == shown


def test_watching_writes_until_the_run_has_ended(store, dgbench, events, monkeypatch):
    plan, run = launched(store)
    train(store, plan, stop_at=5)
    claim = store.claims.acquire(run.id)

    def meanwhile(_):
        claim.release()
        train(store, plan)

    monkeypatch.setattr(
        "dgbench.workflow.status.time", SimpleNamespace(monotonic=float, sleep=meanwhile)
    )
    dgbench("sweep", "tensorboard", "toy", "--watch", "--out", "board")
    [file] = Path("board").rglob("events*")
    assert list(events(file.parent)()["train/loss"]) == [4, 8, 12]


def test_values_that_are_not_finite_reach_tensorboard(events):
    tensorboard.write(Path("run"), {"loss": {1: math.nan, 2: 1e300, 3: 2.0}})
    np.testing.assert_equal(events("run")(), {"loss": {1: math.nan, 2: math.inf, 3: 2.0}})


def test_without_the_package_it_says_how_to_get_it(store, dgbench, monkeypatch):
    launched(store)
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    assert "pip install tensorboard" in dgbench("sweep", "tensorboard", "toy", exits=2).stderr
