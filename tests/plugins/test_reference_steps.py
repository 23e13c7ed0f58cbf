"""The registered algorithms against trajectories that DomainBed computed in float64."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import dgbench as dg
from dgbench.planning.search import merge_spaces
from dgbench.registry import Registry
from tests.plugins.test_algorithms import batch_of


@pytest.fixture
def _float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def trajectory(name, reference):
    initial = {key: torch.tensor(value) for key, value in reference["initial"].items()}

    class Reference(dg.Backbone):
        def build(self):
            self.feature_dim = len(initial["feature_bias"])
            first = nn.Linear(*self.input_shape, self.feature_dim)
            self.stages = nn.Sequential(first, nn.Tanh())
            self.head = nn.Linear(self.feature_dim, self.n_classes)
            for layer, part in ((first, "feature"), (self.head, "head")):
                layer.load_state_dict({p: initial[f"{part}_{p}"] for p in ("weight", "bias")})

    probe, n_domains = torch.tensor(reference["probe"]), len(reference["x"][0])
    shape, n_classes = tuple(probe.shape[1:]), len(initial["head_bias"])
    cls = Registry().load("algorithm", name)
    space, given = merge_spaces([cls.space]), reference["algorithms"][name]["hparams"]
    hparams = {key: declared.default for key, declared in space.items()}
    hparams |= {key: space[key].accept(value) for key, value in given.items()}
    task = dg.Task(
        input_shape=shape,
        classes=tuple(map(str, range(n_classes))),
        domains=tuple(map(str, range(n_domains))),
        steps=len(reference["x"]),
        n_examples=n_domains,
        joint=torch.full((n_domains, n_classes), 1 / n_domains / n_classes),
    )
    setup = dg.Setup(
        task=task, hparams=hparams, make_backbone=lambda: Reference(shape, n_classes), draw=None
    )
    algorithm = cls.create(setup)
    for x, y in zip(reference["x"], reference["y"], strict=True):
        rows, labels = (torch.cat([torch.tensor(domain) for domain in each]) for each in (x, y))
        algorithm.train().update(batch_of(rows, labels, list(map(len, y))))
        algorithm.step += 1
        yield algorithm.eval()(probe).detach().numpy()


@pytest.mark.verifies(
    *("ERM", "IRM", "VREx", "GroupDRO", "CORAL", "MMD", "SD", "RSC", "ANDMask", "SANDMask", "IGA"),
    *("Fish", "IB_ERM", "IB_IRM", "CAD", "CondCAD", "EQRM", "RDM"),
)
@pytest.mark.shared
@pytest.mark.usefixtures("_float64")
def test_reference_steps(shared_data):
    """Its predictions after each update are within 1e-6 of those of DomainBed, in float64."""
    reference = json.loads((shared_data.parent / "reference/steps.json").read_text())
    errors = {}
    for name, expected in reference["algorithms"].items():
        pairs = zip(trajectory(name, reference), expected["probe_logits"], strict=True)
        errors[name] = np.max([np.abs(ours - theirs).max() for ours, theirs in pairs])
    assert errors
    assert {name: error for name, error in errors.items() if not error <= 1e-6} == {}
