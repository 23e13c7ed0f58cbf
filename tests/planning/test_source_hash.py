import sys
from pathlib import Path

import pytest

from dgbench.planning.source_hash import source_hash
from dgbench.registry import Registry

CODE = '''
import dgbench as dg
from toy_helper import OFFSET
SCALE = 2

def penalty(x):
    return x * SCALE + OFFSET

class _Base(dg.Algorithm):
    weight = 3

class Mine(_Base):
    """Mine."""
    def loss(self, batch):
        return penalty(batch.x)  # a comment
'''


def hash_of(code=CODE, helper="OFFSET = 1", folder="here"):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "mine.py").write_text(code)
    Path(folder, "toy_helper.py").write_text(helper)
    sys.modules.pop("toy_helper", None)
    return source_hash(Registry([Path(folder, "mine.py").absolute()]).load("algorithm", "Mine"))


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(
    "edit", [("batch.x)", "-batch.x)"), ("x * S", "x / S"), ("= 2", "= 5"), ("= 3", "= 4")]
)
def test_an_edit_to_the_class_or_to_what_it_uses_changes_it(edit):
    assert hash_of(CODE.replace(*edit)) != hash_of()


def test_an_edit_to_a_file_that_it_imports_changes_it():
    assert hash_of(helper="OFFSET = 22") != hash_of()


def test_comments_docstrings_neighbours_and_location_do_not():
    edited = CODE.replace("a comment", "another").replace('"""Mine."""', '"""Better."""')
    edited += "import math\nclass Other(dg.Algorithm):\n    x = math.pi\n"
    assert hash_of() == hash_of(edited) == hash_of(folder="there")
