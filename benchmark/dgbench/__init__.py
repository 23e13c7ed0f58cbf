"""A benchmark suite for domain generalization. __init__.pyi lists its public names.

Each is imported on first use, so that commands which only read results never load torch. This file
itself imports nothing slow, since it runs before the command line can handle Ctrl-C.
"""

from importlib import import_module

_attached = {}


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("dgbench")
    if not _attached:
        get, _, names = import_module("lazy_loader").attach_stub(__name__, __file__)
        _attached.update(get=get, names=names)
    return _attached["names"] if name == "__all__" else _attached["get"](name)


def __dir__() -> object:
    return __getattr__("__all__")
