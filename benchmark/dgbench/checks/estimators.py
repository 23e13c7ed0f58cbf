"""The conformance checks for estimators. docs/plugin-checks.md lists them."""

from dataclasses import replace

import safetensors.torch
import torch

from dgbench.api.estimator import Estimator
from dgbench.checks import algorithms
from dgbench.checks.algorithms import GOOD_ENOUGH, predictions
from dgbench.checks.check import Suite, case, require
from dgbench.checks.easy_tasks import TARGET, spelt_skill
from dgbench.checks.harness import Harness, first_accepted_harness

suite = Suite(algorithms.load)


@suite.check
def learns(harness: Harness) -> str:
    if harness.entry.baseline == "constant":
        answers = predictions(harness.finished, _target_inputs(harness))
        require((answers == answers[0]).all(), "its `baseline` is constant, but its answers vary")
        return "declares that it is a constant"
    [score] = harness.skill(harness.finished)
    reached = spelt_skill(score, harness.task)
    require(score >= GOOD_ENOUGH, f"with its defaults it scores {reached} on an easy task")
    return reached


@suite.check
def repeats(harness: Harness) -> None:
    x = _target_inputs(harness)
    require(
        predictions(harness.finished, x).equal(predictions(harness.trained(), x)),
        "a second fit with the same seed predicts otherwise. Seed the library with `self.seed`",
    )


suite.check(algorithms.candidates)
suite.check(algorithms.domains)


@suite.check
def absent_classes(harness: Harness) -> str | None:
    """A site may be the only one that has a class, and every site is held out in turn."""
    if harness.task == "regression":
        return "declares that it predicts no classes"
    seen = [0, 2]
    with case("with two of four classes in the training rows"):
        lacking = replace(harness, seen=seen)
        answers = predictions(lacking.finished, _target_inputs(lacking)).argmax(dim=1)
        require(
            set(answers.tolist()) <= set(seen),
            "it answers with a class that it never saw. Put each probability in its class's column",
        )
    return None


suite.check(algorithms.predicts_rows_alone)


@suite.check
def splits_stay_apart(harness: Harness) -> None:
    """Nothing undoes what `predict` changes, so a target could reach the validation scores."""
    trainer, x = harness.trained(), harness.data.take(torch.arange(32))
    before = predictions(trainer, x)
    predictions(trainer, 3 * _target_inputs(harness))
    require(
        before.equal(predictions(trainer, x)),
        "predicting some rows changes its predictions of others. `predict` should change nothing",
    )


@suite.check
def exports(harness: Harness) -> str | None:
    assert issubclass(harness.entry.cls, Estimator)
    if not harness.entry.cls.can_be_saved():
        return "declares no `to_arrays`, so it is never exported"
    x, blank = _target_inputs(harness), harness.trainer()
    with case("rebuilt by `from_arrays` from what `to_arrays` gave"):
        saved = safetensors.torch.save(harness.finished.algorithm.state_dict())
        blank.algorithm.load_state_dict(safetensors.torch.load(saved))
        first, second = (predictions(each, x) for each in (harness.finished, blank))
        require(torch.allclose(first, second, rtol=1e-4, atol=1e-5), "it predicts otherwise")
    return None


@suite.regression
def regression(harness: Harness) -> str:
    harness = first_accepted_harness(harness.entry, "regression")
    with case("it declares regression, where `y` holds numbers"):
        reached = learns(harness)
        repeats(harness)
        exports(harness)
    return str(reached)


def _target_inputs(harness: Harness) -> torch.Tensor:
    span = harness.data.spans[TARGET]
    return harness.data.take(torch.arange(span.start, span.stop))
