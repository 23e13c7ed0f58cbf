"""The conformance checks for datasets. docs/plugin-checks.md lists them."""

import hashlib
import itertools
import json
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from dgbench.api.dataset import Dataset, Examples, checked_examples, fits_preprocessing
from dgbench.api.images import Images
from dgbench.api.inputs import Inputs
from dgbench.checks.check import CheckSkipped, Suite, case, require
from dgbench.planning.backbones import choose_backbone
from dgbench.planning.datasets import card, open_dataset, plan_target
from dgbench.planning.hold_out import Column
from dgbench.planning.search import Search, merge_spaces
from dgbench.planning.sweep_file import Training
from dgbench.registry import Registry
from dgbench.training import randomness
from dgbench.training.data import images


@dataclass(frozen=True)
class Opened:
    dataset: Dataset
    #: The same dataset, opened a second time, as a worker would.
    again: Dataset
    registry: Registry


def _open(registry: Registry, name: str, data_dir: str | None) -> Opened:
    cls = registry.load("dataset", name)
    if required := [key for key, field in cls.Options.model_fields.items() if field.is_required()]:
        raise CheckSkipped(f"it has no default for {', '.join(required)}")
    dataset = open_dataset(cls, cls.Options(), data_dir)
    settled = cls.Options.model_validate(json.loads(dataset.options.model_dump_json()))
    return Opened(dataset, open_dataset(cls, settled, data_dir), registry)


suite = Suite(_open)


@suite.check
def has_a_card(opened: Opened) -> None:
    require(card(type(opened.dataset)), "it needs a docstring: its origin, licence and citation")


@suite.check
def examples(opened: Opened) -> None:
    dataset = opened.dataset
    labels = np.concatenate([checked_examples(dataset, domain, 0).y for domain in dataset.domains])
    is_constant = dataset.task == "regression" and labels.min() == labels.max()
    require(not is_constant, f"every label is {labels[0]:g}, so there is nothing to predict")


@suite.check
def repeats(opened: Opened) -> None:
    advice = "seed it with `dgbench.derive_seed(..., domain, trial)`"
    first = {d: _content(opened.dataset, d, trial=0, seed=1) for d in opened.dataset.domains}
    for domain in reversed(first):
        second = _content(opened.again, domain, trial=0, seed=2)
        require(first[domain] == second, f"{domain} differs when it is asked for again; {advice}")
    require(opened.dataset.fingerprint(0) == opened.again.fingerprint(0), "its fingerprint varies")


@suite.check
def domains_differ(opened: Opened) -> None:
    dataset = opened.dataset
    inputs = {domain: _digest(checked_examples(dataset, domain, 0).x) for domain in dataset.domains}
    for first, second in itertools.combinations(inputs, 2):
        problem = f"{first} and {second} hold the same inputs, so neither is unseen as a target"
        require(inputs[first] != inputs[second], problem)


@suite.check
def targets(opened: Opened) -> None:
    dataset, labels = opened.dataset, set()
    for trial in range(3):
        drawn = dataset.targets(trial)
        with randomness.isolated(trial + 1):
            require(drawn == opened.again.targets(trial), "its targets differ when asked again")
        labels.add(tuple(drawn))
        for label, domains in drawn.items():
            plan_target(Column(label, domains), dataset, {}, dataset.coarse_domains)
    require(len(labels) == 1 and all(labels), "its targets need the same labels in each trial")


@suite.check
def defaults(opened: Opened) -> None:
    """The dataset's default settings are valid, and its default backbone accepts its examples."""
    dataset = opened.dataset
    settings = Training.parse({key: getattr(dataset, key) for key in Training.model_fields})
    with case(f"the backbone {settings.backbone}"):
        chosen = choose_backbone(opened.registry, settings.backbone, dataset.backbone_options)
        backbone, options = chosen.cls, chosen.cls.untrained(chosen.options)
        backbone.check(tuple(dataset.input_shape), options)
        [hparams] = Search(merge_spaces([dataset.space, backbone.space])).settings(0, 1)
        some = checked_examples(dataset, dataset.domains[0], 0)
        if isinstance(some.x, Images):
            x = images.load(some.x[:2], randomness.CPU, seed=0)
        else:
            x = torch.from_numpy(some.x[:32])
        if fits_preprocessing(dataset, some.x):
            x = (dataset.fit_preprocessing(x.clone()) or torch.clone)(x)
        network = backbone(tuple(x.shape[1:]), len(dataset.classes), options, hparams)
        outputs, y = network(x), torch.from_numpy(some.y[: len(x)])
        is_regression = dataset.task == "regression"
        loss = (
            F.mse_loss(outputs.double(), y[:, None])
            if is_regression
            else F.cross_entropy(outputs, y)
        )
        require(loss.isfinite(), "its loss is not finite")


def _content(dataset: Dataset, domain: str, trial: int, seed: int) -> list[bytes]:
    with randomness.isolated(seed):
        given: Examples = checked_examples(dataset, domain, trial)
    return [_digest(array) for array in (given.x, given.y, given.out) if array is not None]


def _digest(array: Inputs) -> bytes:
    return hashlib.sha256((array.digests if isinstance(array, Images) else array).data).digest()
