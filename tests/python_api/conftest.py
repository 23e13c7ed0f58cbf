import sys
import textwrap

import pytest

from tests.own_files import visits

METHOD = '''
import torch.nn.functional as F
import dgbench as dg

WEIGHT = 2.0

def spread(risks):
    return risks.var(correction=0)

class Mine(dg.Algorithm):
    """Mine."""

    space = {"strength": dg.LogUniform(0.1, 100, default=10.0)}

    def loss(self, batch):
        risks = batch.mean_by_domain(F.cross_entropy(self(batch.x), batch.y, reduction="none"))
        return risks.mean() + WEIGHT * self.hparams["strength"] * spread(risks)  # a comment
'''


def cell(code, namespace=None):
    """Runs code as a notebook does: in `__main__`, with no file. Returns its namespace."""
    namespace = {"__name__": "__main__"} if namespace is None else namespace
    exec(textwrap.dedent(code), namespace)
    return namespace


def clinics(*algorithms, data=None, **keys):
    dataset = {"kind": "table", "label": "diagnosis", "domain": "site"}
    return {
        "algorithms": list(algorithms or ["ERM"]),
        "datasets": ["clinics"],
        "dataset": {"clinics": dataset | {"data": visits() if data is None else data}},
        "targets": ["Oslo"],
        "trials": 1,
        "candidates": 1,
        "steps": 10,
    } | keys


@pytest.fixture(autouse=True)
def _own_modules(monkeypatch, tmp_path):
    """A test may import files from its folder, as a script does."""
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    for name in ("my_method", "my_helper", "settings"):
        sys.modules.pop(name, None)


@pytest.fixture
def launch_here(monkeypatch):
    """`launch_sweep` trains in this process, for tests that are not about workers."""
    from dgbench.launch.local.supervisor import Supervisor
    from dgbench.launch.outcome import Outcome
    from tests.helpers import train_into

    def run(self, meanwhile):
        train_into(self._store, self._launch.plan())
        return Outcome()

    monkeypatch.setattr(Supervisor, "run", run)
