import sys

import pytest


@pytest.fixture(autouse=True)
def _own_helpers(monkeypatch):
    """Planning imports a test's helper into this process, where the next test would find it."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("helper", None)
