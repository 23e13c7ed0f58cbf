"""Every replayable built-in, on a network with batch norm and dropout."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from dgbench.checks import algorithms, checks_for
from dgbench.checks.harness import advance_to
from dgbench.registry import Registry
from dgbench.training.data.trial_data import TrialData
from dgbench.training.replay import replayer
from dgbench.training.replay.eligibility import is_replayable
from tests.helpers import ACCELERATORS, ROOT, assert_same_evaluations, code_blocks, finish

REGISTRY = Registry()
NETWORKS = [
    offer.name
    for offer in REGISTRY.offers
    if offer.kind == "algorithm" and offer.plugin.name == "dgbench:algorithms"
    if not REGISTRY.load("algorithm", offer.name).is_fitted_at_once
]
REPLAYABLE = [name for name in NETWORKS if is_replayable(REGISTRY.load("algorithm", name))]


def harness_on(device, name, **changes):
    harness = replace(algorithms.load(REGISTRY, name, None), **changes)
    vars(harness)["data"] = TrialData(harness.dataset, 0, torch.device(device))
    return harness


def test_the_eager_built_ins_are_those_that_the_manual_lists():
    page = ROOT / "docs/replay.md"
    listed = page.read_text().split("## Which runs are replayed")[1].split("\n## ")[0]
    assert {name for name in NETWORKS if f" {name}" in listed} >= {*NETWORKS} - {*REPLAYABLE}
    assert f"{len(REPLAYABLE)} of the built-in" in listed


@pytest.mark.parametrize("name", REPLAYABLE)
def test_it_gives_its_eager_evaluations_across_a_resume(name, device, monkeypatch):
    if device == "cpu":
        monkeypatch.setattr(replayer, "_COMPARED_STEPS", 1)  # for speed
    steps = 10 if device == "cpu" else 60
    hparams = {"batch_size": 4} if device == "cpu" else {}
    harness = harness_on(device, name, steps=steps, eval_every=5, warmup=3, hparams=hparams)
    eager = finish(harness.trainer())
    first, file = harness.trainer(replay=True), io.BytesIO()
    advance_to(first, 8 if device == "cpu" else 31)  # on a CPU, too late for a second record
    first.save(file)
    file.seek(0)
    second = harness.trainer(replay=True)
    second.restore(file)
    replayed = finish(second)
    assert replayed.provenance.get("why_eager") is None
    assert replayed.provenance["replayed_steps"] >= (4 if device == "cpu" else 48)
    if device == "cpu":
        assert_same_evaluations(eager, replayed)
        assert replayed.log == eager.log
        return
    # Some kernels add in no fixed order, so a second eager run shows what is noise.
    noise = np.abs(finish(harness.trainer()).sums["loss"] - eager.sums["loss"]).max()
    print(name, "noise", noise, "gap", np.abs(replayed.sums["loss"] - eager.sums["loss"]).max())
    np.testing.assert_allclose(replayed.sums["loss"], eager.sums["loss"], 1e-4, 30 * noise)


@pytest.mark.parametrize("device", ACCELERATORS[:1])
@pytest.mark.parametrize("sampler", ["per-domain", "pooled"])
@pytest.mark.parametrize(
    "name", ["AFLAC", "CIDDG", "Fishr", "GroupDRO", "LISA", "MixStyle", "MTL", "RDM", "TRM"]
)
def test_an_eager_step_does_not_wait_for_the_gpu(name, sampler, device):
    hparams = {"batch_size": 6}  # so that pooled batches lack some domains
    trainer = harness_on(device, name, steps=30, sampler=sampler, hparams=hparams).trainer()
    advance_to(trainer, 5)
    torch.cuda.set_sync_debug_mode("error")
    try:
        advance_to(trainer, 25)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_the_manuals_example_is_replayed():
    [code] = code_blocks("docs/replay.md", "python")
    Path("noisy.py").write_text(code)
    [check] = [each for each in checks_for("noisy.py") if each.name == "replays"]
    assert check() == "6 steps replayed"


def test_class_sizes_follow_edited_labels():
    batch = harness_on("cpu", "ERM").trainer().run_data.draw("main")
    assert batch.class_sizes(5) == [int((batch.y == label).sum()) for label in range(5)]
    assert replace(batch, y=torch.ones_like(batch.y)).class_sizes(2) == [0, len(batch)]
    batch.y.zero_()
    assert batch.class_sizes(2) == [len(batch), 0]
