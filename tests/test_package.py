import configparser
import importlib.metadata

import dgbench as dg
from tests.helpers import ROOT


def test_setup_cfg_lists_every_package():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    found = {
        ".".join(file.parent.relative_to(ROOT / top).parts)
        for top in ("benchmark", "plugins")
        for file in (ROOT / top).rglob("__init__.py")
    }
    assert set(config["options"]["packages"].split()) == found | {"dgbench.sweeps"}


def test_every_public_name_loads():
    assert {"Algorithm", "read_sweep"} <= set(dg.__all__)
    assert all(getattr(dg, name) is not None for name in dg.__all__)
    assert dg.__version__ == importlib.metadata.version("dgbench")
