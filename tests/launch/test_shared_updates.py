"""Runs that make the same updates are trained once, and end as if each were trained alone."""

import threading
from functools import partial
from pathlib import Path

import pytest
import torch

from dgbench.launch import claiming
from dgbench.launch.worker import Worker
from dgbench.planning.plan import Plan
from dgbench.planning.shared_updates import trainings
from dgbench.sharing.comparison import is_same_sweep
from dgbench.training.run_builder import RunBuilder
from dgbench.training.trainer import Trainer
from tests import helpers
from tests.helpers import TOYS, assert_same_evaluations, finish, ledger, let_workers_run_here
from tests.launch.test_worker import launch_of, work

SMALL = "backbone_options.hidden_layers=1"
plan_of = partial(helpers.plan_of, overrides=[SMALL])

PERIODS = "[hparams]\nswad_every = 2\nswad_n_converge = 2\nsma_start_iter = 3\n"
BUILT_IN = {"tables": PERIODS, "eval_every": 6, "algorithms": ["SWAD", "ERM", "SMA"]}
PLUGIN = """
from dgbench_plugins.algorithms.erm import ERM

class Halving(dg.Averaging):
    space = {"fault": "none"}

    def __init__(self, task, hparams):
        super().__init__(task, hparams)
        self.mean = []
        if hparams["fault"] == "random-start":
            torch.rand(1)

    def observe(self, step, weights, validation_loss):
        self.mean = [(a + b) / 2 for a, b in zip(self.mean or weights, weights)]
        match self.hparams["fault"] if step == 6 else "":
            case "raise":
                raise RuntimeError("the average broke")
            case "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            case "random":
                np.random.rand()
            case "write":
                weights[-1].data.mul_(2)

    def weights(self):
        return self.mean

class Halved(Stateful):
    averaging = Halving

class Altered(Halved):
    def configure_optimizers(self):
        return self.make_optimizer(self.parameters(), lr=0.1)

class Drawing(Plain):
    def forward(self, x):
        return self.backbone(x + self.draw().x.mean())
"""


def own(*algorithms, tables=""):
    Path("mine.py").write_text(TOYS.read_text() + PLUGIN)
    return {"tables": tables, "algorithms": algorithms, "plugins": ["mine.py"], "eval_every": 12}


def variants(base):
    tables = [f"[algorithm.{a}ed]\nbase = '{base}'\naverage = '{a}'\n" for a in ("swad", "sma")]
    return {"tables": PERIODS + "".join(tables), "algorithms": [base, "swaded", "smaed"]}


def groups(**keys):
    return [" ".join(r.algorithm.label for r in g) for g in trainings(plan_of(**keys).runs())]


@pytest.fixture
def updates(monkeypatch):
    """Lets workers run in this process. The result lists the step of each update."""
    made, advance = [], Trainer.advance
    monkeypatch.setattr(Trainer, "advance", lambda t: (advance(t), made.append(t.step)))
    let_workers_run_here(monkeypatch)
    monkeypatch.setattr("gc.collect", lambda: None)
    monkeypatch.setattr(Plan, "has_outside_code", False)
    return made


def work_until(step, store, plan, updates, monkeypatch):
    class Stop(threading.Event):
        def is_set(self):
            return updates[-1:] == [step]

    with monkeypatch.context() as patch:
        patch.setattr(Worker, "_watch_for_stop", lambda *_: Stop())
        work(store, launch_of(store, plan))
    updates.clear()


def assert_as_if_alone(store, plan):
    builder = RunBuilder(plan, torch.device("cpu"))
    for run in plan.runs():
        stored, alone = store.runs.result(run.id), finish(builder.trainer(run))
        assert_same_evaluations(stored, alone)
        assert (stored.state, stored.log, stored.probe) == (alone.state, alone.log, alone.probe)
        assert stored.provenance["last_step"] == alone.provenance["last_step"]
        assert not store.claims.folder_of(run.id).exists()


def test_runs_are_grouped_only_where_everything_but_the_averaging_agrees():
    rows = {"algorithms": ["ERM", "CORAL", "SWAD", "SMA"], "candidates": 2}
    drawn = "[hparams]\nlr = { log_uniform = [1e-4, 1e-2] }\n"
    assert groups(**rows, tables=drawn) == ["ERM SWAD SMA", "CORAL"] * 2
    assert groups(**BUILT_IN, trials=2, targets=["north", "east"]) == ["SWAD ERM SMA"] * 4
    rows["candidates"] = 1
    assert groups(**rows, tables="[hparams.SMA]\nlr = 0.5") == ["ERM SWAD", "CORAL", "SMA"]
    grid = f"[hparams]\nsma_start_iter = {list(range(9))}"
    assert groups(algorithms=["SMA"], tables=grid) == [" ".join(["SMA"] * 8), "SMA"]
    assert groups(**own("Stateful", "Halved", "Altered")) == ["Stateful Halved", "Altered"]


def test_a_run_is_never_trained_beside_a_plugin_that_it_does_not_use():
    keys = {"algorithms": ["ERM", "HalvedERM"], "plugins": [str(TOYS), "more.py"]}
    head = PLUGIN.partition("class Halved(")[0]
    Path("more.py").write_text(
        f"import dgbench as dg\n{head}class HalvedERM(ERM): averaging = Halving"
    )
    assert groups(**keys) == ["ERM", "HalvedERM"]


def test_a_plan_from_before_runs_were_grouped_is_the_same_sweep():
    plan = plan_of(**BUILT_IN)
    rows = {"datasets": {"__all__": {"algorithms": {"__all__": {"updates"}}}}}
    earlier = Plan.model_validate(plan.model_dump(exclude=rows))
    assert (len(list(trainings(earlier.runs()))), is_same_sweep(plan, earlier)) == (3, True)


@pytest.mark.parametrize(
    "keys",
    [
        lambda: BUILT_IN | {"probe": True, "probe_steps": 1},
        lambda: variants("JTT"),
        lambda: own("Stateful", "Halved"),
    ],
)
def test_each_update_is_made_once_even_across_a_stop(keys, store, updates, monkeypatch):
    plan = plan_of(**keys())
    work_until(7, store, plan, updates, monkeypatch)
    work(store, launch_of(store, plan))
    assert updates == [8, 9, 10, 11, 12]
    first, *others = plan.runs()
    assert store.runs.result(first.id).provenance["trained_with"] == [run.id for run in others]
    assert_as_if_alone(store, plan)


def test_each_run_has_its_own_patience(store, updates, monkeypatch):
    tables = "[hparams]\nlr = 0\nswad_every = 8\nsma_start_iter = 4"
    plan = plan_of(tables, algorithms=["ERM", "SWAD", "SMA"], patience=1, eval_every=1)
    work_until(4, store, plan, updates, monkeypatch)
    work(store, launch_of(store, plan))
    assert updates == [5, 6, 7, 8, 9, 10]
    assert [store.runs.result(run.id).steps[-1] for run in plan.runs()] == [2, 10, 6]
    assert_as_if_alone(store, plan)


def test_they_diverge_together(store, updates):
    keys = variants("Faulty")
    plan = plan_of(**keys | {"tables": keys["tables"].replace("]\n", "]\nhow = 'nan'\n", 1)})
    work(store, launch_of(store, plan))
    assert (len(updates), set(store.runs.states().values())) == (7, {"diverged"})
    assert_as_if_alone(store, plan)


@pytest.mark.parametrize(("harm", "position"), [("older", 0), ("damaged", 1), ("gone", 1)])
def test_a_checkpoint_that_is_out_of_step_goes_on_alone(
    harm, position, store, updates, monkeypatch
):
    plan = plan_of(PERIODS.partition("sma")[0], algorithms=["SWAD", "ERM"], eval_every=12)
    file = store.claims.folder_of(list(plan.runs())[position].id) / "checkpoint.pt"
    work_until(3, store, plan, updates, monkeypatch)
    older = file.read_bytes()
    work_until(7, store, plan, updates, monkeypatch)
    file.unlink()
    if harm != "gone":
        file.write_bytes(older if harm == "older" else older[:999])
    work(store, launch_of(store, plan))
    assert len(updates) == 5 + (9 if harm == "older" else 12)
    assert_as_if_alone(store, plan)


@pytest.mark.parametrize(
    ("fault", "order"),
    [
        ("random-start", ("Halved", "Stateful")),
        ("random-start", ("Stateful", "Halved")),
        ("random", ("Stateful", "Halved")),
        ("write", ("Halved", "Stateful")),
    ],
)
def test_an_averaging_that_changes_training_changes_only_its_own_run(fault, order, store, updates):
    plan = plan_of(**own(*order, tables=f"[hparams]\nfault = '{fault}'"))
    work(store, launch_of(store, plan))
    assert_as_if_alone(store, plan)


def test_checkpoints_that_were_saved_apart_are_not_joined(store, updates, monkeypatch):
    keys = own("Halved", "Stateful", tables="[hparams]\nfault = 'write'")
    plan = plan_of(**keys)
    for label in keys["algorithms"]:
        work_until(7, store, plan.only([label]), updates, monkeypatch)
    work(store, launch_of(store, plan))
    assert_as_if_alone(store, plan)


def test_a_forward_that_draws_batches_is_trained_alone(store, updates):
    plan = plan_of(**own() | variants("Drawing"))
    work(store, launch_of(store, plan))
    assert_as_if_alone(store, plan)


def test_only_the_variant_that_raises_fails(store, updates):
    plan = plan_of(**own("Halved", "Stateful", tables="[hparams]\nfault = 'raise'"))
    work(store, launch_of(store, plan))
    faulty, _ = plan.runs()
    assert store.runs.failure(faulty.id).error == "RuntimeError: the average broke"
    assert_as_if_alone(store, plan.only(["Stateful"]))


def test_a_run_that_is_done_or_held_is_left_out(store, updates, monkeypatch):
    monkeypatch.setattr(claiming, "_GATHER_SECONDS", 0.01)
    plan = plan_of(**BUILT_IN)
    first, *others = plan.runs()
    with store.claims.acquire(first.id):
        work(store, launch_of(store, plan))
    assert (len(updates), store.runs.states().keys()) == (12, {run.id for run in others})
    work(store, launch_of(store, plan))
    assert len(updates) == 24
    assert_as_if_alone(store, plan)


def test_only_the_variant_that_kills_its_worker_fails(dgbench, store):
    plan = plan_of(
        **own("Stateful", "Halved", tables="[hparams]\nfault = 'crash'"), checkpoint_seconds=0
    )
    dgbench("sweep", "launch", "toy.toml", "--workers", 1, "--set", SMALL, exits=1)
    assert [store.runs.state(run.id) for run in plan.runs()] == ["done", "failed"]
    assert_as_if_alone(store, plan.only(["Stateful"]))


@pytest.mark.usefixtures("keeping_ledger")
def test_two_workers_share_out_the_trainings(dgbench, store, monkeypatch):
    monkeypatch.setenv("TOY_SECONDS", "0.05")
    plan_of(**variants("Slow"), trials=2, steps=4, eval_every=4)
    dgbench("sweep", "launch", "toy.toml", "--workers", 2, "--set", SMALL)
    assert (len(ledger()), len(store.runs.states())) == (2 * 4, 6)
