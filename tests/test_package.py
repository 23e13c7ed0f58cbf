import ast
import configparser
from pathlib import Path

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


def test_the_names_that_type_checkers_see_are_those_that_load():
    tree = ast.parse(Path(dg.__file__).read_text())
    [typed] = [node.body for node in tree.body if isinstance(node, ast.If)]
    assert sorted(statement.names[0].name for statement in typed) == dg.__all__
    assert all(getattr(dg, name) is not None for name in dg.__all__)
