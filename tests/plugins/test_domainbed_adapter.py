import sys
import types
from pathlib import Path

import numpy as np
import pytest

import dgbench as dg
from dgbench.checks import checks_for
from tests.helpers import TOYS, finish, plan_of, train_into, trainer_of

# In DomainBed's style, with the networks imported in one of three ways.
OLD = """
import torch
import torch.nn.functional as F
import dgbench as dg
from dgbench_plugins.toolkit import domainbed
{imports}

class _Old(torch.nn.Module):
    def __init__(self, input_shape, num_classes, num_domains, hparams):
        super().__init__()
        self.f = {prefix}Featurizer(input_shape, hparams)
        self.h = {prefix}Classifier(self.f.n_outputs, num_classes, hparams["nonlinear_classifier"])
        self.optimizer = torch.optim.Adam(self.parameters(), lr=hparams["lr"])

    def update(self, minibatches, unlabeled=None):
        x, y = torch.cat([x for x, _ in minibatches]), torch.cat([y for _, y in minibatches])
        loss = F.cross_entropy(self.predict(x), y)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {{"loss": loss.item(), "domains": len(minibatches)}}

    def predict(self, x):
        return self.h(self.f(x))

class Ported(domainbed.Adapter):
    wraps = _Old

class Subclassed(domainbed.Adapter):
    wraps = domainbed.ERM

class _Rebuilds(_Old):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        super().__init__(*arguments)

class Rebuilt(domainbed.Adapter):
    wraps = _Rebuilds

class _Private(_Old):
    def __init__(self, input_shape, num_classes, num_domains, hparams):
        torch.nn.Module.__init__(self)
        self.f, self.h = torch.nn.Flatten(), torch.nn.Linear(input_shape[0], num_classes)
        self.optimizer = torch.optim.SGD(self.parameters(), lr=0.1)

class Undeclared(domainbed.Adapter):
    wraps = _Private

class _Discards(_Private):
    def __init__(self, *arguments):
        _Old.__init__(self, *arguments)
        super().__init__(*arguments)

class Discarding(domainbed.Adapter):
    wraps = _Discards

class Declared(Undeclared):
    own_network = True

class Empty(domainbed.Adapter):
    pass
"""
STAND_IN = {"imports": "networks = domainbed.networks", "prefix": "networks."}
WHOLE = {
    "imports": "import sys; networks = sys.modules['domainbed.networks']",
    "prefix": "networks.",
}
BY_NAME = {"imports": "from domainbed.networks import Classifier, Featurizer", "prefix": ""}


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    """A DomainBed whose networks must never be built."""
    networks = types.ModuleType("domainbed.networks")
    exec("def Featurizer(*_): 1 / 0\ndef Classifier(*_): 1 / 0", vars(networks))
    monkeypatch.setitem(sys.modules, "domainbed", types.ModuleType("domainbed"))
    monkeypatch.setitem(sys.modules, "domainbed.networks", networks)
    return networks


def keys(name, style=STAND_IN):
    Path("old.py").write_text(OLD.format(**style))
    return {"algorithms": [name], "plugins": [str(TOYS), "old.py"]}


@pytest.mark.parametrize(
    ("name", "style"),
    [
        *(("Ported", style) for style in (STAND_IN, WHOLE, BY_NAME)),
        *((name, STAND_IN) for name in ("Subclassed", "Rebuilt")),
    ],
)
def test_an_old_erm_is_erm_up_to_rounding(name, style, installed):
    result = finish(trainer_of(**keys(name, style)))
    erm = finish(trainer_of())
    assert (list(result.steps), result.sums.keys()) == (list(erm.steps), erm.sums.keys())
    for key, sums in erm.sums.items():  # its Adam is not the fused one
        np.testing.assert_allclose(result.sums[key], sums, rtol=1e-5, err_msg=key)
    np.testing.assert_allclose(result.log[0]["loss"], erm.log[0]["loss"], rtol=1e-6)
    assert installed.Featurizer.__module__ == "domainbed.networks"


def test_it_passes_the_checks():
    for check in checks_for("Ported", keys("Ported")["plugins"]):
        check()


def test_a_network_of_its_own_has_to_be_declared_and_tables_say_so(dgbench, store):
    for name in ("Undeclared", "Discarding"):
        with pytest.raises(dg.InputError, match="own_network = True"):
            trainer_of(**keys(name))
    train_into(store, plan_of(**keys("Declared")))
    assert "Declared: has a network of its own" in dgbench("table", "toy").stdout


def test_planning_refuses_uneven_batches_and_a_missing_class():
    with pytest.raises(dg.InputError, match="per-domain"):
        plan_of(**keys("Ported"), sampler="pooled")
    with pytest.raises(dg.InputError, match="`wraps` should be"):
        plan_of(**keys("Empty"))
