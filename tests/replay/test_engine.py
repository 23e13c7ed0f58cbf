"""Each test runs on the CPU's stand-in, and with CUDA graphs if there is a GPU."""

import copy
import io
from contextlib import nullcontext

import numpy as np
import pytest
import torch

import dgbench as dg
from dgbench.planning.plan import Plan
from dgbench.training.attempt import Attempt, Claimed
from dgbench.training.replay import comparison, eligibility, replayer
from dgbench.training.replay.record import NotReplayableError, Record
from dgbench.training.replay.trace import Trace
from dgbench.training.run_builder import RunBuilder
from tests.helpers import TOYS, assert_same_evaluations, finish, plan_of, trainer_of
from tests.replay import plugins

NETWORK = "[backbone_options]\nwidth = 8\ndropout = 0.1\n"


def sweep(algorithm, tables="", **keys):
    files = [str(TOYS), plugins.__file__]
    return (
        {"algorithms": [algorithm], "plugins": files, "steps": 16, "replay": True}
        | keys
        | {"tables": NETWORK + tables}
    )


def both_ways(device, algorithm, tables="", **keys):
    """The replayed run's provenance. Its evaluations and curves have to be the eager run's."""
    eager, replayed = (
        finish(trainer_of(device=device, **sweep(algorithm, tables, replay=replay, **keys)))
        for replay in (False, True)
    )
    assert eager.provenance["why_eager"] == "replay is turned off"
    assert eager.spec == replayed.spec
    assert_same(eager, replayed)
    return replayed.provenance


def assert_same(eager, replayed):
    assert eager.state == replayed.state
    assert_same_evaluations(eager, replayed)
    for first, second in zip(eager.log, replayed.log, strict=True):
        assert first == pytest.approx(second, rel=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "keys"),
    [
        ("Ramped", {}),
        ("Ramped", {"schedule": "cosine", "warmup_steps": 4}),
        ("AFLAC", {"optimizer": "rmsprop", "sampler": "pooled"}),
        ("AFLAC", {"optimizer": "rmsprop", "schedule": "linear"}),
        ("ERM", {"optimizer": "sgd", "momentum": 0.9, "sampler": "class-balanced"}),
        ("GroupDRO", {"optimizer": "adamw", "sampler": "full"}),
        ("ERM", {"precision": "bf16"}),
        ("SWAD", {"tables": "[hparams.SWAD]\nswad_every = 3"}),
    ],
)
def test_all_but_the_first_two_steps_are_replayed(device, algorithm, keys, monkeypatch):
    if device == "cpu":
        monkeypatch.setattr(replayer, "_COMPARED_STEPS", 1)  # for speed
    provenance = both_ways(device, algorithm, steps=10, **keys)
    assert (provenance.get("why_eager"), provenance["replayed_steps"]) == (None, 8)


@pytest.mark.parametrize(
    ("algorithm", "reason"),
    [
        ("ReadsTheStep", "from step 3, its step changes within a phase, first at aten.mul"),
        ("ClosesOverTheStep", "from step 3, a function that it gives to `per_step` holds a value"),
        ("CallsItem", "reads a tensor's value on the host, by `.item()`"),
        ("LearnsItsWeight", "a value of `per_step` needs a gradient"),
        ("CallsToList", "by `.tolist()`"),
        ("IndexesWithAMask", "by indexing with a mask"),
        ("IndexesWithAList", "its step"),
        ("DrawsFromNumpy", "draws from NumPy outside `per_step`"),
        ("Rebinds", "assigns to self.scale"),
        ("Counts", "assigns to self.calls"),
        ("Accumulates", "a replay differs from an eager step in"),
        ("Undeclared", "its algorithm does not declare `replayable`"),
    ],
)
def test_a_step_that_does_not_repeat_goes_on_eagerly(device, algorithm, reason):
    assert reason in both_ways(device, algorithm, steps=8)["why_eager"]


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (lambda x, rows: x.clone().__setitem__(rows, 0.0), "assigns a number through"),
        (lambda x, rows: x.clone().__setitem__(rows, x.new_zeros(())), None),
        (lambda x, rows: x.clone().__setitem__(0, 0.0), None),
        (lambda x, _: x.new_tensor(1.0), "`new_full`"),
        (lambda x, _: torch.tensor(1.0, device=x.device), "`new_full`"),
        (lambda x, _: x.masked_fill(x > 0, x.mean()), "aten.masked_fill.Tensor"),
        (lambda x, _: x.masked_fill(x > 0, 1.0), None),
        (lambda x, _: torch.normal(x, x), "aten.normal"),
        (lambda x, _: torch.linalg.solve(x, x), "aten._linalg_check_errors"),
        (lambda x, _: x.prod(), "aten.prod"),
        (lambda x, _: x.detach().prod(), None),
    ],
)
def test_a_cpu_refuses_what_only_a_gpu_would_wait_for(step, reason):
    x, rows = torch.eye(2, requires_grad=True), torch.tensor([1])
    refusal = pytest.raises(NotReplayableError, match=reason) if reason else nullcontext()
    with refusal, (trace := Trace(x.device)).recording():
        trace.start()
        step(x, rows)
    assert reason or trace.operations


def test_a_run_outlives_a_failed_capture_and_so_does_the_next(device):
    why = both_ways(device, "Synchronizes", steps=4).get("why_eager", "")
    assert why.startswith("recording its step met") == (device == "cuda")
    assert both_ways(device, "Ramped", steps=4)["replayed_steps"] == 2


def test_a_replay_that_goes_wrong_is_undone(device, monkeypatch):
    replay = Record.replay
    monkeypatch.setattr(Record, "replay", lambda record: [replay(record), replay(record)])
    assert "a replay differs from an eager step" in both_ways(device, "Ramped")["why_eager"]


def test_settings_that_do_not_suit_are_no_fault(device, monkeypatch):
    def why(algorithm, **keys):
        finish(trainer := trainer_of(device=device, **sweep(algorithm, steps=4, **keys)))
        assert not trainer.replayer.fault
        return trainer.replayer.why_eager

    assert "pooled batches differ" in why("CORAL", sampler="pooled")
    assert why("ERM", backbone="jittery") == "its backbone does not declare `replayable`"
    for limit in ("MOST_STEP_BYTES", "MOST_WEIGHT_BYTES"):
        with monkeypatch.context() as patch:
            patch.setattr(eligibility, limit, 100)
            assert why("ERM") == eligibility.TOO_LARGE


def test_replay_is_on_except_in_plans_that_were_stored_without_it(device):
    assert finish(trainer_of(device=device)).provenance["replayed_steps"] == 10
    stored = plan_of().model_dump_json(exclude={"replay", "runs_per_worker"})
    plan = Plan.model_validate_json(stored)
    assert (plan.replay, plan.runs_per_worker) == (False, 1)


def test_a_users_cpu_run_is_eager():
    provenance = finish(trainer_of(replay=True)).provenance
    assert provenance["replayed_steps"] == 0
    assert provenance["why_eager"] == "replay needs an NVIDIA GPU"


def test_a_declaration_changes_no_id():
    plans = (plan_of(**sweep(name)) for name in ("ERM", "Souped"))
    plain, souped = ({run.id for run in plan.runs() if not run.parents} for plan in plans)
    assert plain == souped


def test_a_copy_of_an_algorithm_does_not_copy_its_run():
    trainer = trainer_of()
    assert copy.deepcopy(trainer.algorithm)._setup.feed.__self__ is trainer.replayer


def test_a_declaration_does_not_speak_for_new_methods():
    class Retuned(plugins.Ramped):
        space = {"lr": 0.1}

    class Mixin:
        def loss(self, batch): ...

    class Mixed(Mixin, plugins.Ramped): ...

    class OptsOut(plugins.Ramped):
        replayable = False

    found = map(eligibility.is_replayable, (Retuned, Mixed, OptsOut, plugins.Undeclared))
    assert list(found) == [True, False, False, False]


@pytest.mark.parametrize(
    ("ways", "optimizer"), [((True, False), "rmsprop"), ((False, True), "adam")]
)
def test_a_checkpoint_resumes_the_other_way(device, ways, optimizer):
    keys = sweep("Ramped", optimizer=optimizer) | {"device": device}
    whole = finish(trainer_of(**keys | {"replay": False}))
    first, file = trainer_of(**keys | {"replay": ways[0]}), io.BytesIO()
    for _ in range(10):
        first.advance()
    first.save(file)
    file.seek(0)
    second = trainer_of(**keys | {"replay": ways[1]})
    second.restore(file)
    assert_same(whole, resumed := finish(second))
    assert resumed.provenance.get("why_eager") == (None if ways[1] else "replay is turned off")
    assert resumed.provenance["replayed_steps"] == (8 if ways[0] else 4)


def test_divergence_ends_a_replayed_run(device):
    result = finish(trainer_of(device=device, **sweep("Explodes")))
    assert (result.state, list(result.steps)) == ("diverged", [4, 8])
    assert "why_eager" not in result.provenance


def attempted(store, plan, device):
    events, runs = [], list(plan.runs())
    claimed = [Claimed(run, store.claims.acquire(run.id)) for run in runs]
    Attempt(claimed, RunBuilder(plan, torch.device(device)), events.append, lambda: False).make()
    notices = [event.text for event in events if event.kind == "notice"]
    return [store.runs.result(run.id) for run in runs], notices


def test_a_change_between_two_checks_starts_the_run_again(device, store):
    keys = sweep("ChangesLate", checkpoint_seconds=0)
    [result], [notice] = attempted(store, plan_of(**keys), device)
    assert "starts again from step 0 without replay: at step 15, its step changes" in notice
    assert (result.provenance["replayed_steps"], result.provenance["resumed_at"]) == (0, [])
    assert_same(finish(trainer_of(device=device, **keys | {"replay": False})), result)


def test_the_launch_is_told_of_a_fault(device, store):
    _, [notice] = attempted(store, plan_of(**sweep("CallsItem")), device)
    assert notice.startswith("it goes on without replay, which is slower: its step reads")


def test_shared_updates_and_patience(device, store):
    keys = sweep("ERM", "[hparams.SMA]\nsma_start_iter = 3", patience=1, steps=60)
    results, _ = attempted(store, plan_of(**keys | {"algorithms": ["ERM", "SMA"]}), device)
    assert all(each.provenance["trained_with"] for each in results)
    assert all(each.provenance["replayed_steps"] for each in results)
    plan = plan_of(**keys | {"algorithms": ["ERM", "SMA"], "replay": False})
    for run, result in zip(plan.runs(), results, strict=True):
        assert_same(finish(RunBuilder(plan, torch.device(device)).trainer(run)), result)


@pytest.mark.parametrize(
    ("in_python", "replay", "why"),
    [(False, True, "replay needs an NVIDIA GPU"), (True, False, "replay is turned off")],
)
def test_the_flag_reaches_the_workers_and_changes_no_id(dgbench, store, in_python, replay, why):
    [run] = plan_of(replay=not replay).runs()
    if in_python:
        dg.launch_sweep("toy.toml", set={"threads": 1}, replay=replay, device="cpu")
    else:
        dgbench("sweep", "launch", "toy.toml", "--replay", "--device", "cpu")
    assert store.runs.result(run.id).provenance["why_eager"] == why


@pytest.mark.parametrize(
    ("replayed", "noise", "passes"),
    [
        (2.0005, 0, True),
        (2.01, 0, False),
        (2.01, 0.002, True),
        (1, 0.002, False),
        (np.nan, 0, False),
    ],
)
def test_the_tolerance_follows_the_step_and_the_noise(replayed, noise, passes):
    before, eager, other, got = (
        {"w": torch.tensor([x])} for x in (1.0, 2.0, 2.0 + noise, 1.0 * replayed)
    )
    if passes:
        comparison.require_same_values(before, eager, got, lambda: other)
    with pytest.raises(NotReplayableError, match="differs from an eager step in w"):
        comparison.require_same_values(before, eager, got, None if passes else lambda: other)
