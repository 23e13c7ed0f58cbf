"""A benchmark suite for domain generalization. __init__.pyi lists its public names.

Each is imported on first use, so that commands which only read results never load torch.
"""

from importlib import import_module

import lazy_loader

_exported, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("dgbench")
    return _exported(name)
