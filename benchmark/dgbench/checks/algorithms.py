"""The conformance checks for algorithms. docs/plugin-checks.md lists them."""

import io
import json
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from dgbench import names
from dgbench.api.algorithm import Setup
from dgbench.api.space import Choice, Value
from dgbench.checks import devices, state
from dgbench.checks.check import CheckSkipped, Suite, case, require
from dgbench.checks.easy_tasks import INPUT_SHAPES, spelt_skill
from dgbench.checks.harness import (
    SMALL_NETWORK,
    SOURCE_SIZE,
    Harness,
    advance_to,
    first_accepted_harness,
    main_task,
)
from dgbench.planning.algorithms import algorithm_entry
from dgbench.planning.augmentation import view_policies
from dgbench.planning.backbones import BackboneEntry
from dgbench.planning.chains import chain_of
from dgbench.planning.search import Search
from dgbench.registry import Registry
from dgbench.training import randomness
from dgbench.training.data.run_data import RunData
from dgbench.training.replay.eligibility import is_replayable
from dgbench.training.replay.record import with_each_tensor
from dgbench.training.replay.trace import StandIn
from dgbench.training.state.undo import Undo
from dgbench.training.trainer import Trainer

GOOD_ENOUGH = 0.9
#: The warm-up is long enough to learn the task, since some methods then drop to a rate of 1e-6.
_WARMUP, _PAST_WARMUP, _MOST_STEPS = 75, 50, 600
_CANDIDATES_STORED, _CANDIDATES_RUN = 100, 3
_FEW_STEPS, _LONG_RUN = 5, 100_000
_REGRESSION_ADVICE = "it declares regression, where `self.task.loss` is the loss to use"


def load(
    registry: Registry, name: str, data_dir: str | None, backbone: BackboneEntry = SMALL_NETWORK
) -> Harness:
    entry = algorithm_entry(registry, name)
    chain_of(registry, entry.cls.refine).check_takes(entry.name, entry.cls)
    policies = view_policies(registry, entry.cls)
    return first_accepted_harness(entry, main_task(entry.cls), backbone, policies)


suite = Suite(load)


@suite.check
def learns(harness: Harness) -> str:
    _skip_without_updates(harness)
    trainer = replace(harness, steps=_MOST_STEPS, eval_every=25, warmup=_WARMUP).trainer()
    step = _PAST_WARMUP + (_WARMUP if harness.entry.warmup else 0)
    while True:
        advance_to(trainer, step)
        last_two = harness.skill(trainer)[-2:]
        if len(last_two) and (last_two.min() >= GOOD_ENOUGH or trainer.ended):
            break
        step += 25
    reached = f"{spelt_skill(last_two[-1], harness.task)} after {step} steps"
    require(last_two[-1] >= GOOD_ENOUGH, f"with its defaults it scores {reached} on an easy task")
    return reached


@suite.check
def parameters_move(harness: Harness) -> None:
    _skip_without_updates(harness)
    # Weight decay would move even the parameters that no loss uses.
    harness = replace(harness, steps=16, hparams={"weight_decay": 0.0})
    trainer = harness.trainer()
    start = _trainable(trainer)
    advance_to(trainer, harness.steps // 2)
    halfway, every = _trainable(trainer), trainer.algorithm.named_parameters()
    earlier = {name: p.detach().clone() for name, p in every if not is_lazy(p)}
    advance_to(trainer, harness.steps)
    end = dict(trainer.algorithm.named_parameters())
    still = [name for name, value in start.items() if name in end and value.equal(end[name])]
    require(
        not still,
        f"these never change: {names.listing(still, 6)}. Give them to an optimizer and use them "
        "in a loss, or else freeze them with `requires_grad_(False)`",
    )
    moving = [name for name, value in halfway.items() if not value.equal(end[name])]
    require(moving, "no parameter changes once its warm-up is over")
    x = harness.data.take(torch.arange(32))
    now = predictions(trainer, x, averaged=False)
    for name, value in earlier.items():
        end[name].detach().copy_(value)
    same = now.equal(predictions(trainer, x, averaged=False))
    require(not same, "no parameter behind its predictions changes once its warm-up is over")


@suite.check
def repeats(harness: Harness) -> None:
    _require_same(
        harness.finished,
        harness.trained(),
        "a second run with the same seed",
        "Draw from the global generators of torch, NumPy or Python, and keep state on `self`",
    )


@suite.check
def resumes(harness: Harness) -> None:
    whole = harness.finished
    for step in (2, 5):  # inside the warm-up, and past it
        file = io.BytesIO()
        harness.trained(step).save(file)
        file.seek(0)
        resumed = harness.trainer()
        resumed.restore(file)
        advance_to(resumed, harness.steps)
        advice = "Keep all state in attributes of `self`, and none in closures or globals"
        _require_same(whole, resumed, f"a run that is resumed at step {step}", advice)


@suite.check
def candidates(harness: Harness) -> None:
    settings = Search(harness.space).settings(0, _CANDIDATES_STORED)
    for setting in settings:
        for name, value in setting.items():
            with case(f"{name} is drawn as {value!r}"):
                plain = type(value) in (bool, int, float, str)
                require(plain, f"a {type(value).__name__} cannot be stored; use Python's own types")
                harness.space[name].accept(json.loads(json.dumps(value, allow_nan=False)))
    for setting in [*settings[1 : 1 + _CANDIDATES_RUN], *_each_option(harness)]:
        changed = {k: v for k, v in setting.items() if v != harness.space[k].default}
        with case(f"with {', '.join(f'{name} = {value!r}' for name, value in changed.items())}"):
            trainer = replace(harness, steps=_FEW_STEPS, hparams=setting).trainer()
            while not trainer.ended:  # a drawn candidate is allowed to diverge
                trainer.advance()
            trainer.result({}).encode()


@suite.check
def domains(harness: Harness) -> str | None:
    return _run_or_refuse(
        {names.count(n, "source"): replace(harness, sizes=[SOURCE_SIZE] * n) for n in (1, 2, 5)},
        "set `min_domains`",
    )


@suite.check
def uneven_batches(harness: Harness) -> str | None:
    """Small pooled batches, in which domains have many rows, one or none."""
    sizes = [100, 25, 10, *[5] * max(2, harness.entry.cls.min_domains - 3)]
    uneven = replace(harness, sizes=sizes, sampler="pooled", hparams={"batch_size": 6})
    cases = {"uneven batches": uneven}
    return _run_or_refuse(cases, "set `needs_even_batches = True`", steps=16)


@suite.check
def inputs(harness: Harness) -> str | None:
    cases = {kind: replace(harness, shape=shape) for kind, shape in INPUT_SHAPES.items()}
    cases = {
        kind: each
        for kind, each in cases.items()
        if each.suits_its_views and not each.backbone_refusal()
    }
    if not cases:
        raise CheckSkipped("the backbone takes no other kind of input")
    return _run_or_refuse(cases, "raise InputError in `check` or `check_backbone`")


@suite.check
def evaluation_changes_nothing(harness: Harness) -> str | None:
    """A transductive method may adapt as it predicts, since each split's evaluation is undone."""
    algorithm = harness.trained(_FEW_STEPS).algorithm.eval()
    before = state.fingerprints(algorithm)
    with torch.no_grad():
        algorithm(harness.data.take(torch.arange(32)))
    changed = state.differences(before, state.fingerprints(algorithm))
    require(
        not changed or harness.entry.cls.transductive,
        f"`forward` changes {names.listing(changed, 4)} in evaluation mode. If it is meant to "
        "adapt as it predicts, set `transductive = True`, and tables will say so",
    )
    often = replace(harness, eval_every=3).trained()
    _require_same(
        harness.finished, often, "a run that is evaluated more often", "Keep state on `self`"
    )
    return "it adapts as it predicts, and none of that reaches training" if changed else None


@suite.check
def predicts_rows_alone(harness: Harness) -> str | None:
    if harness.entry.cls.transductive:
        return "declared transductive"
    trainer, x = harness.finished, harness.data.take(torch.arange(32))
    among_others = x.clone()
    among_others[1::2] = 3 * harness.data.take(torch.tensor([len(harness.data.x) - 1]))
    first, second = (predictions(trainer, each)[::2] for each in (x, among_others))
    require(
        torch.allclose(first, second, rtol=1e-4, atol=1e-5),
        "a prediction depends on the other rows of its batch. If that is meant, set "
        "`transductive = True`, and tables will say so",
    )
    return None


@suite.check
def names_no_device(harness: Harness) -> None:
    harness = replace(harness, steps=3, warmup=1)
    harness.trained()  # first on the CPU, so that any later error is caused by the meta device
    data = RunData(harness.spec, harness.data, harness.entry.cls, harness.policies)
    setup = Setup(
        task=data.task,
        hparams=harness.spec.hparams,
        make_backbone=harness.backbone_maker(),
        draw=lambda stream: _on_meta(data.draw(stream)),
        training_rows=lambda size: map(_on_meta, data.in_order(size)),
    )
    with devices.as_on_a_gpu():
        algorithm = harness.entry.cls.create(setup, devices.META)
        for algorithm.step in range(0 if harness.entry.cls.makes_no_updates else harness.steps):
            algorithm.update(setup.draw("main"))
        with torch.no_grad():
            algorithm.eval()(setup.draw("main").x)


@suite.check
def replays(harness: Harness) -> str | None:
    """Each step must repeat its phase's record, at the start of a long run and at its end."""
    if not is_replayable(harness.entry.cls):
        is_lost = getattr(harness.entry.cls, "replayable", None) is True
        return "it runs eagerly, as it does not declare `replayable`" + " for its methods" * is_lost
    harness = replace(harness, steps=_LONG_RUN, warmup=3)
    _run_both_ends(eager := harness.trainer())
    replayed = harness.trainer(StandIn)
    replayed.replayer.check_growth = 0
    _run_both_ends(replayed)
    if reason := replayed.replayer.why_eager:
        require(not replayed.replayer.fault, f"it declares `replayable`, but {reason}")
        return f"not replayed here, since {reason}"
    _require_same(eager, replayed, "a replayed run", "Let no gradient outlast its step")
    return f"{names.count(replayed.replayer.replayed_steps, 'step')} replayed"


def _run_both_ends(trainer: Trainer) -> None:
    advance_to(trainer, 7)
    trainer.step = trainer.algorithm.step = _LONG_RUN - 3
    advance_to(trainer, _LONG_RUN)


@suite.regression
def regression(harness: Harness) -> str:
    harness = first_accepted_harness(
        harness.entry, "regression", harness.backbone, harness.policies
    )
    with case(_REGRESSION_ADVICE):
        reached = learns(harness)
    uneven_batches(harness)
    return str(reached)


def _skip_without_updates(harness: Harness) -> None:
    if harness.entry.cls.makes_no_updates:
        raise CheckSkipped("it declares that it makes no updates")


def _trainable(trainer: Trainer) -> dict[str, torch.Tensor]:
    parameters = trainer.algorithm.named_parameters()
    return {
        name: p.detach().clone() for name, p in parameters if p.requires_grad and not is_lazy(p)
    }


def _on_meta(batch: Any) -> Any:
    return with_each_tensor(batch, lambda tensor: tensor.to(devices.META))


def _each_option(harness: Harness) -> list[dict[str, Value]]:
    """One setting for each non-default value of each boolean or string hyperparameter."""
    settings: list[dict[str, Value]] = []
    for name, declared in harness.space.items():
        if isinstance(declared.default, bool):
            settings.append({name: not declared.default})
        elif isinstance(declared, Choice) and isinstance(declared.default, str):
            settings += [{name: value} for value in declared.values if value != declared.default]
    return settings


def _run_or_refuse(cases: dict[str, Harness], remedy: str, steps: int = _FEW_STEPS) -> str | None:
    refused = [name for name, harness in cases.items() if harness.refusal()]
    for name, harness in cases.items():
        if name not in refused:
            with case(f"with {name} (if that is not supported, {remedy})"):
                replace(harness, steps=steps).trained()
    return f"declares that it cannot run with {', '.join(refused)}" if refused else None


def predictions(trainer: Trainer, x: torch.Tensor, averaged: bool = True) -> torch.Tensor:
    undo, weights = Undo(trainer.algorithm), trainer.scored_weights if averaged else nullcontext
    with weights(), randomness.isolated(0), torch.no_grad():
        logits: torch.Tensor = trainer.algorithm.eval()(x.clone())
    undo()
    return logits


def _require_same(first: Trainer, second: Trainer, what: str, advice: str) -> None:
    """Fails unless both runs have exactly the same weights and the same last evaluation."""
    weights = [dict(trainer.algorithm.named_parameters()) for trainer in (first, second)]
    differing = [name for name, value in weights[0].items() if not value.equal(weights[1][name])]
    losses = [trainer.result({}).sums["loss"][:, -1].tobytes() for trainer in (first, second)]
    where = names.listing(differing, 3) or "its predictions"
    require(not differing and losses[0] == losses[1], f"{what} differs in {where}. {advice}")
