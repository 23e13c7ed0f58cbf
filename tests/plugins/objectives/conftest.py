import numpy as np
import pytest
import torch


@pytest.fixture(autouse=True)
def _seeded_float64():
    torch.manual_seed(0)
    np.random.seed(0)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def record(monkeypatch):
    """`record(owner, name)` is a list that receives whatever that function returns.

    With `called_with`, every call must have those first arguments.
    """

    def start(owner, name, called_with=()):
        original, results = getattr(owner, name), []

        def recording(*args, **kwargs):
            assert args[: len(called_with)] == called_with
            results.append(original(*args, **kwargs))
            return results[-1]

        monkeypatch.setattr(owner, name, recording)
        return results

    return start
