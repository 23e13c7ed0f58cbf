"""A speed-up changes nothing beyond rounding, unless it is in the run's id."""

import numpy as np
import pytest
import torch

from dgbench.api.optimizers import make_optimizer
from dgbench.training import acceleration
from tests.helpers import assert_same_evaluations, finish, interrupted_at, plan_of, trainer_of


@pytest.mark.parametrize(
    ("name", "plain"), [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)]
)
def test_fused_adam_takes_a_gradient_in_any_memory_order(name, plain):
    weights = [torch.ones(4, 3, 2, 2, requires_grad=True) for _ in range(2)]
    settings = {"lr": 0.1, "weight_decay": 0.01}
    optimizers = make_optimizer(name, weights[:1], **settings), plain(weights[1:], **settings)
    for slope in torch.randn(3, 4, 3, 2, 2):
        for weight, optimizer in zip(weights, optimizers, strict=True):
            weight.grad = slope.clone(memory_format=torch.channels_last)
            optimizer.step()
    assert optimizers[0].defaults["fused"]
    torch.testing.assert_close(*weights)


@pytest.mark.parametrize("sampler", ["per-domain", "pooled", "class-balanced", "full"])
def test_drawing_many_batches_at_once_gives_the_same_ones(sampler, monkeypatch):
    at_once = finish(trainer_of(sampler=sampler, algorithms=["CORAL"], steps=70, eval_every=70))
    monkeypatch.setattr("dgbench.training.data.run_data._MOST_AT_ONCE", 1)
    singly = finish(trainer_of(sampler=sampler, algorithms=["CORAL"], steps=70, eval_every=70))
    assert_same_evaluations(at_once, singly)


def test_each_option_enters_the_id():
    options = [{}, {"precision": "tf32"}, {"precision": "bf16"}, {"compile": True}]
    assert len({next(plan_of(**each).runs()).id for each in options}) == 4


def test_bf16_trains_the_stages_in_bf16_and_evaluates_in_float32():
    trainer, seen = trainer_of(precision="bf16", algorithms=["CORAL"]), set()
    layer = trainer.algorithm.backbone.stages[1]
    layer.register_forward_hook(lambda module, _, output: seen.add((module.training, output.dtype)))
    result, exact = finish(trainer), finish(trainer_of(algorithms=["CORAL"]))
    assert seen == {(True, torch.bfloat16), (False, torch.float32)}
    np.testing.assert_allclose(result.sums["loss"], exact.sums["loss"], rtol=0.05)
    assert_same_evaluations(
        finish(interrupted_at(5, precision="bf16", algorithms=["CORAL"])), result
    )


def test_compiled_stages_agree_resume_and_keep_their_hooks(monkeypatch):
    graphs, compile_ = [], torch.compile

    def backend(graph, _):  # torch's own needs a C++ compiler and half a minute
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda function: compile_(function, backend=backend))
    acceleration._compiled_forward.cache_clear()
    assert_same_evaluations(finish(interrupted_at(5, compile=True)), finish(trainer_of()))
    assert len(graphs) == 1
    trainer, calls = trainer_of(compile=True), []
    trainer.advance()
    trainer.algorithm.backbone.stages[0].register_forward_hook(lambda *_: calls.append(1))
    trainer.advance()
    assert calls == [1]
    acceleration._compiled_forward.cache_clear()
