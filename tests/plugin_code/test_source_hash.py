import sys
from pathlib import Path

import pytest

from dgbench import InputError
from dgbench.plugin_code.source_hash import source_hash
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
    sys.path[:] = [entry for entry in sys.path if not entry.startswith(str(Path.cwd()))]
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "mine.py").write_text(code)
    Path(folder, "toy_helper.py").write_text(helper)
    sys.modules.pop("toy_helper", None)
    return source_hash(Registry([Path(folder, "mine.py").absolute()]).load("algorithm", "Mine"))


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("toy_helper", None)


@pytest.mark.parametrize(
    "edit", [("batch.x)", "-batch.x)"), ("x * S", "x / S"), ("= 2", "= 5"), ("= 3", "= 4")]
)
def test_an_edit_to_the_class_or_to_what_it_uses_changes_it(edit):
    assert hash_of(CODE.replace(*edit)) != hash_of()


IMPORT = "from toy_helper import OFFSET\n"


@pytest.mark.parametrize(
    "code",
    [
        CODE,
        CODE.replace(IMPORT, f"try: from .toy_helper import OFFSET\nexcept ImportError: {IMPORT}"),
        CODE.replace(IMPORT, "").replace("def penalty(x):\n", f"def penalty(x):\n    {IMPORT}"),
    ],
)
def test_an_edit_to_a_file_that_it_imports_changes_it(code):
    assert hash_of(code, helper="OFFSET = 22") != hash_of(code)


def test_two_plugin_files_never_share_a_helper_by_accident():
    hash_of(folder="a")
    hash_of(folder="b")
    files = [Path(folder, "mine.py").absolute() for folder in "ab"]
    with pytest.raises(
        InputError, match=r"importing \S+a/toy_helper.py would give \S+b/toy_helper"
    ):
        Registry(files).require_files()


def test_comments_docstrings_neighbours_and_location_do_not():
    edited = CODE.replace("a comment", "another").replace('"""Mine."""', '"""Better."""')
    edited += "import math\nclass Other(dg.Algorithm):\n    x = math.pi\n"
    assert hash_of() == hash_of(edited) == hash_of(folder="there")


def test_a_library_that_pip_put_in_any_folder_is_left_out():
    Path("here/toy_helper-1.0.dist-info").mkdir(parents=True)
    Path("here/toy_helper-1.0.dist-info/RECORD").write_text("toy_helper.py,sha256=x,10\n")
    assert hash_of(helper="OFFSET = 22") == hash_of() != hash_of(CODE.replace("= 2", "= 5"))
