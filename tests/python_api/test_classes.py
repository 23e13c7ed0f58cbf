"""Classes that have no file: noticing edits to them, and when their pickle is loaded."""

import hashlib
import importlib
import shutil
import warnings
from pathlib import Path

import pytest

import dgbench as dg
from dgbench.given_classes import pickling
from dgbench.given_classes.capture import capture
from dgbench.given_classes.code_hash import code_hash
from tests.python_api.conftest import METHOD, cell, clinics

pytestmark = pytest.mark.usefixtures("launch_here")

RICH = """
import dataclasses, enum, functools, re
import numpy as np, torch
import dgbench as dg

PRIOR, TABLE, NAMES = torch.tensor([1.0, 2.0]), np.arange(3), {"a", "b", "c"}

class Mode(enum.Enum):
    FAST = 11

@dataclasses.dataclass
class Config:
    depth: int = 12

@functools.cache
def cached():
    return 13

def make(factor):
    return lambda x: x * factor

scaled = make(14)

class Base(dg.Backbone):
    class Options(dg.Options):
        width: int = 15

    @property
    def size(self):
        return 16

    @functools.cached_property
    def depth(self):
        return 20

class Net(Base):
    config, pattern = Config(), re.compile("x+")

    @staticmethod
    @torch.no_grad()
    def helper(default=17):
        return [18 * each for each in NAMES]

    def build(self):
        if self.size > 19:
            return PRIOR, TABLE, Mode.FAST, cached(), scaled(1), super().build()
"""


def hash_of(code, name):
    return code_hash(cell(code)[name]).digest


@pytest.mark.parametrize(
    "edit",
    [
        *((str(number), "99") for number in range(11, 21)),
        *(("2.0]", "2.5]"), ("arange(3)", "arange(4)"), ('"c"', '"d"'), ("x+", "x*")),
        *(("x * factor", "x / factor"), ("size >", "size <"), ("Mode.FAST,", "")),
    ],
)
def test_an_edit_to_anything_that_a_class_uses_changes_its_hash(edit):
    assert hash_of(RICH.replace(*edit), "Net") != hash_of(RICH, "Net")


def test_comments_docstrings_layout_and_other_cells_do_not():
    assert hash_of(RICH, "Net") == hash_of(f"\n\n{RICH}\nunused = 1", "Net")
    edited = METHOD.replace('"""Mine."""', "").replace("a comment", "")
    edited = edited.replace("(risks):\n", '(risks):\n    """Variance."""\n    pass\n')
    assert hash_of(edited.replace("WEIGHT * ", "WEIGHT * \\\n"), "Mine") == hash_of(METHOD, "Mine")


def test_a_loaded_class_is_a_working_copy_and_the_original_is_untouched():
    notebook = cell(RICH)
    net = notebook["Net"]
    content = pickling.dump({net: code_hash(net)})
    (file := Path(f"{hashlib.sha256(content).hexdigest()}.pkl")).write_bytes(content)
    pickling.trust_in_this_process(file)
    [copy] = pickling.load(file)
    assert (copy.Options().width, copy.config.depth, len(copy.helper())) == (15, 12, 3)
    assert copy.build.__globals__["cached"]() == 13
    assert copy.__new__(copy).depth == 20
    assert net.build.__globals__ is notebook
    assert net.__module__ == "__main__"


def test_an_edited_class_is_reported_until_it_is_trained_again(dgbench, monkeypatch):
    notebook = cell(METHOD)
    first = dg.launch_sweep(clinics("ERM", notebook["Mine"])).scores
    with warnings.catch_warnings(action="error"):
        dg.launch_sweep(clinics("ERM", cell(METHOD)["Mine"]))  # a new kernel, and the same code
    cell("WEIGHT = -50.0", notebook)
    with pytest.warns(
        UserWarning, match='version of the algorithm Mine.*add rerun="Mine"'
    ) as warned:
        sweep = dg.launch_sweep(clinics("ERM", notebook["Mine"]))
    assert warned[0].filename == __file__
    assert 'dgbench.launch_sweep("clinics", rerun=["Mine"])' in sweep.table()
    assert "dgbench sweep launch clinics --rerun Mine" in dgbench("table", "clinics").stdout
    again = dg.launch_sweep("clinics", rerun=notebook["Mine"])
    assert "‡" not in again.table()
    assert list(again.scores.value == first.value) == [True, False]


@pytest.mark.parametrize(
    "code",
    [
        METHOD.replace("WEIGHT = 2.0", "from my_helper import get").replace("WEIGHT", "get()"),
        METHOD.replace("    return risks.var", "    import my_helper\n    return risks.var"),
    ],
)
def test_an_edit_to_a_file_that_the_class_imports_is_reported(code):
    Path("my_helper.py").write_text("def get(): return 1")
    sweep = clinics(cell(code)["Mine"])
    dg.launch_sweep(sweep)
    Path("my_helper.py").write_text("def get(): return 2")
    with pytest.warns(UserWarning, match=r"another version of my_helper\.py"):
        dg.launch_sweep(sweep)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("settings.SCALE = 3", "settings.SCALE"),
        ("settings.LIMITS['top'] = 3", "settings.LIMITS"),
        ("my_helper.get = lambda: 3", "my_helper.get"),
        ("my_helper.get()", None),
    ],
)
def test_a_change_to_a_module_that_is_only_in_memory_is_named(change, named):
    Path("settings.py").write_text("SCALE = 1\nLIMITS: dict = {'top': 2}\nCALLS = [0]\nSEEN = {}")
    Path("my_helper.py").write_text(
        "import settings\nCOUNT, NAMES = 0, 1\nLOG = ['start']\nLOG.append('import')\n"
        "def get():\n    settings.SEEN[1] = 1\n    return settings.SCALE"
    )
    code = METHOD.replace("WEIGHT = 2.0", "import my_helper").replace("WEIGHT", "my_helper.get()")
    mine = cell(f"{code}\nimport settings\n{change}")["Mine"]
    said = []
    capture([mine], said.append)
    assert [each.split()[0] for each in said] == ([named] if named else [])


def test_an_imported_class_is_the_same_as_its_plugin_file_and_needs_no_pickle(store):
    Path("my_method.py").write_text(METHOD)
    mine = importlib.import_module("my_method").Mine
    with warnings.catch_warnings(action="error"):
        dg.launch_sweep(clinics("Mine", plugins=["my_method.py"]))
        assert "‡" not in dg.launch_sweep(clinics(mine)).table()
    assert not list(store.root.rglob("*.pkl"))


def test_a_class_that_differs_from_its_file_is_trained_as_it_was_given():
    Path("my_method.py").write_text(METHOD)
    mine = importlib.import_module("my_method").Mine
    expected = dg.launch_sweep(clinics(mine), store="before").scores
    Path("my_method.py").write_text(METHOD.replace("2.0", "-50.0"))
    with pytest.warns(UserWarning, match="Mine is not the same as in .*my_method.py"):
        assert dg.launch_sweep(clinics(mine)).scores.equals(expected)


def test_a_class_that_cannot_be_pickled_is_refused_by_name():
    code = METHOD.replace("WEIGHT = 2.0", "import threading; WEIGHT = threading.Lock()")
    with pytest.raises(dg.InputError, match=r"Mine cannot be sent to the workers.*_thread\.lock"):
        dg.plan_sweep(clinics(cell(code)["Mine"]))


EVERY_KIND = """
from pathlib import Path
import numpy as np, torch
import dgbench as dg

class Tell:
    def __reduce__(self):
        return Path.touch, (Path("loaded"),)

class Stripes(dg.Dataset):
    domains, classes, input_shape, backbone = ("a", "b", "c"), ("even", "odd"), (1,), "mlp"

    def examples(self, domain, trial):
        return dg.Examples(np.arange(20)[:, None] % 2, np.arange(20) % 2)

class Net(dg.Backbone):
    def build(self):
        self.feature_dim, self.head = 4, torch.nn.Linear(4, self.n_classes)
        self.stages = torch.nn.Sequential(torch.nn.Linear(1, 4))

class First(dg.SelectionRule):
    tell = Tell()

    def scores(self, candidate):
        return {step: -step for step in candidate.main.steps}
"""


@pytest.fixture
def every_kind(launch_here):
    notebook = cell(EVERY_KIND)
    keys = {"datasets": [notebook["Stripes"]], "backbone": notebook["Net"], "targets": ["a"]}
    keys |= {"rules": [notebook["First"], "oracle"], "dataset": None, "eval_every": 5}
    sweep = dg.launch_sweep(clinics(**keys))
    Path("loaded").unlink()
    pickling._trusted_here.clear()  # as in a new process
    return notebook, sweep


def test_no_table_loads_a_pickle_even_for_its_rule(dgbench, every_kind):
    notebook, launched = every_kind
    assert launched.selections.step[0] == 5
    assert "First only as a pickle" in dgbench("table", "Stripes", exits=2).stderr
    dgbench("table", "Stripes", "--rule", "oracle")
    dgbench("report", "Stripes", "--rule", "oracle", "--plot", "none", "--out", "report")
    dgbench("sweep", "status", "Stripes")
    dgbench("store", "du")
    assert dg.read_sweep("Stripes").status()["done"] == 1
    assert dg.read_sweep("Stripes", plugins=notebook["First"]).table() == launched.table()
    assert not Path("loaded").exists()
    assert dgbench("sweep", "launch", "Stripes").stdout == launched.table()
    assert Path("loaded").exists()


def test_an_exported_model_takes_its_backbone_as_a_class(every_kind):
    notebook, launched = every_kind
    with pytest.raises(dg.InputError, match=r"needs the backbone Net.*plugins="):
        dg.load_model(file := launched.export())
    assert dg.load_model(file, [notebook["Net"]]).about["step"] == 5


@pytest.mark.usefixtures("every_kind")
@pytest.mark.parametrize("command", ["sweep launch", "sweep plan", "export"])
def test_a_pickle_is_not_loaded_from_a_copy_or_for_another_user_or_once_changed(
    dgbench, store, monkeypatch, command
):
    command = [*command.split(), "Stripes"]
    shutil.copytree(store.root, "copy")
    assert "could run any code" in dgbench(*command, "--store", "copy", exits=2).stderr
    with monkeypatch.context() as another_user:
        another_user.setenv("XDG_STATE_HOME", str(Path("other").absolute()))
        assert "could run any code" in dgbench(*command, exits=2).stderr
    [file] = store.root.rglob("*.pkl")
    file.write_bytes(file.read_bytes() + b" ")
    assert "has changed since the launch" in dgbench(*command, exits=2).stderr
    assert not Path("loaded").exists()
