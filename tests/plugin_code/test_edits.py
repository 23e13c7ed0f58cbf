"""A result is tied to all the code that made it."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import dgbench as dg
from dgbench.plugin_code.records import FileRecord
from dgbench.plugin_code.syntax import hash_for
from dgbench.registry import Registry
from dgbench_plugins.versions import RISEN
from tests.helpers import compile_latex
from tests.plugin_code.project import DATASET, algorithm, edit, launch, scores, sweep, write

RIGHT, WRONG, CHANCE = [1.0], [0.0], [0.5]
PREPROCESSING = """
    def fit_preprocessing(self, x):
        return lambda batch: batch * 0
"""


def offered_command(table):
    [command] = [part for part in table.split("`") if part.startswith("dgbench sweep launch")]
    return shlex.split(command)[1:]


def test_a_row_from_before_its_dataset_was_fixed_is_marked_and_loses_to_no_one(dgbench):
    write("data.py", DATASET + PREPROCESSING)
    sweep(["ERM"], ["data.py"], trials=3)
    launch(dgbench)
    edit("data.py", "batch * 0", "batch * 1")
    sweep(["ERM", "CORAL"], ["data.py"], "[hparams.CORAL]\nmmd_gamma = 0", trials=3)
    warnings = launch(dgbench).stderr
    assert "3 runs of ERM came from another version of the dataset Apart" in warnings
    assert scores(dgbench) == {"ERM": (CHANCE * 3, True), "CORAL": (RIGHT * 3, False)}
    assert list(dg.read_sweep("s").scores["outdated"]) == [True] * 3 + [False] * 3

    table = dgbench("table", "s").stdout
    rows = [line for line in table.splitlines() if line.startswith("|")]
    assert rows[2].startswith("| ERM‡")
    assert not set("*↑↓") & set("".join(rows))
    assert "another version of the dataset Apart" in table
    latex = dgbench("table", "s", "--format", "latex", "--standalone").stdout
    assert r"ERM\ddag{}" in latex
    compile_latex(latex)

    dgbench(*offered_command(table))
    assert scores(dgbench) == {"ERM": (RIGHT * 3, False), "CORAL": (RIGHT * 3, False)}


def test_a_fixed_frozen_backbone_gives_new_features(dgbench):
    backbone = """
class Net(dg.Backbone):
    def build(self):
        self.stages, self.feature_dim = torch.nn.Sequential(), 2
        self.head = torch.nn.Linear(2, self.n_classes)

    def features(self, x):
        return x * 0

    @classmethod
    def is_pretrained(cls, options):
        return True
"""
    write("data.py", DATASET)
    write("net.py", backbone)
    sweep(["ERM"], ["data.py", "net.py"], "backbone = 'Net'\nfrozen = true\nsteps = 50")
    launch(dgbench)
    edit("net.py", "x * 0", "x * 1")
    assert scores(dgbench) == {"ERM": (CHANCE, True)}
    launch(dgbench, "--rerun", "ERM")
    assert scores(dgbench) == {"ERM": (RIGHT, False)}


HELPERS = {
    "import_module": (
        "helper.py",
        "import importlib\nhelper = importlib.import_module('hel' + 'per')",
        "helper.SIGN",
    ),
    "from a file": (
        "parts/helper.py",
        "import importlib.util\n"
        "spec = importlib.util.spec_from_file_location('h', HERE / 'parts' / 'helper.py')\n"
        "helper = importlib.util.module_from_spec(spec)\nspec.loader.exec_module(helper)",
        "helper.SIGN",
    ),
    "sys.path": (
        "lib/helper.py",
        "sys.path.append(str(HERE / 'lib'))\nimport helper",
        "helper.SIGN",
    ),
    "while it trains": ("helper.py", "", "__import__('helper').SIGN"),
    "json": ("sign.json", "SIGN = json.loads((HERE / 'sign.json').read_text())", "SIGN"),
    "by name, and by another class": (
        "helper.py",
        "import importlib\nimport helper\nclass Unrelated: uses = helper",
        "importlib.import_module('helper').SIGN",
    ),
    "by a library": ("sign.txt", "", "float(np.loadtxt(HERE / 'sign.txt'))"),
}


@pytest.mark.parametrize(("file", "loading", "sign"), HELPERS.values(), ids=HELPERS)
def test_an_edit_to_any_file_that_a_plugin_uses_is_noticed(dgbench, file, loading, sign):
    write("data.py", DATASET)
    write("mine.py", loading, algorithm(sign))
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text("SIGN = -1" if file.endswith(".py") else "-1")
    sweep(["Mine", "ERM"], ["data.py", "mine.py"])
    launch(dgbench)
    assert scores(dgbench) == {"Mine": (WRONG, False), "ERM": (RIGHT, False)}
    edit(file, "-1", " 1")  # of the same size, so that Python would trust its cached bytecode
    expected = f"1 run of Mine came from another version of {Path(file).name}"
    assert expected in dgbench("sweep", "plan", "s.toml").stderr
    assert scores(dgbench) == {"Mine": (WRONG, True), "ERM": (RIGHT, False)}
    launch(dgbench, "--rerun", "Mine")
    assert scores(dgbench) == {"Mine": (RIGHT, False), "ERM": (RIGHT, False)}


def test_edits_that_cannot_change_a_result_mark_nothing(dgbench):
    logging = """
def log():
    open(HERE / "log.txt", "a").write("x")
    torch.save(torch.rand(1), "best.pt")
    torch.load("best.pt")
    calls = int(Path("calls").read_text()) if Path("calls").exists() else 0
    Path("calls.new").write_text(str(calls + 1))
    Path("calls.new").replace("calls")
    return 1
"""
    write("all.py", DATASET, logging, algorithm("log()"), algorithm("-1", "Other"))
    sweep(["Mine", "Other", "ERM"], ["all.py"], trials=2)
    launch(dgbench)
    edit("all.py", "class Mine(dg.Algorithm):", 'class Mine( dg.Algorithm ):  # a\n    """b"""')
    edit("all.py", "-1 * self", "+1 * self")
    Path("log.txt").unlink()
    Path("all.py").rename("renamed.py")
    edit("s.toml", "all.py", "renamed.py")
    launch(dgbench)
    marked = {name for name, (_, is_outdated) in scores(dgbench).items() if is_outdated}
    assert marked == {"Other"}


@pytest.mark.parametrize(
    ("code", "counts"),
    [
        ("if __name__ == '__main__':\n    print(1)", False),
        ("EPS = 1e-8\nclass Other:\n    eps = EPS", False),
        ("from dataclasses import dataclass\n@dataclass(frozen=True)\nclass State: n: int", False),
        ("SIGN = -1", True),
        ("SIGN: int = -1", True),
        ("Mine.sign = -1", True),
        ("_ = torch.manual_seed(1)", True),
        ("@register\ndef penalty(): pass", True),
        ("if __name__ == '__main__':\n    pass\nelse:\n    SIGN = -1", True),
    ],
)
def test_code_added_beside_a_class_counts_only_if_it_can_reach_it(code, counts):
    before = f"SIGN = 1\n{algorithm('SIGN')}"
    hashes = {hash_for(each.encode(), ("Mine",)) for each in (before, before + code)}
    assert len(hashes) == 1 + counts


FACTORY = """
def make(sign):
    class Made(dg.Algorithm):
        def loss(self, batch):
            return F.cross_entropy(sign * self(batch.x), batch.y)

    return Made


def dgbench_algorithms():
    return {"Made": make(-1)}
"""


def test_an_edit_is_noticed_in_code_that_the_class_does_not_name(dgbench):
    write("data.py", DATASET)
    write("made.py", FACTORY)
    write("mine.py", "def sign(): return -1", algorithm("globals()['sign']()"))
    sweep(["Made", "Mine"], ["data.py", "made.py", "mine.py"])
    launch(dgbench)
    assert scores(dgbench) == {"Made": (WRONG, False), "Mine": (WRONG, False)}
    edit("made.py", "-1", "+1")
    edit("mine.py", "-1", "+1")
    assert scores(dgbench) == {"Made": (WRONG, True), "Mine": (WRONG, True)}


def test_a_row_is_marked_wherever_it_is_shown_and_export_passes_it_over(dgbench):
    write("data.py", DATASET, DATASET.replace("Apart", "Second"))
    write("mine.py", algorithm("1"))
    sweep(["Mine", "ERM"], ["data.py", "mine.py"], "[hparams]\nlr = [0.03, 0.04]")
    launch(dgbench)
    edit("mine.py", "1 * self", "-1 * self")
    edit("s.toml", "['Apart']", "['Apart', 'Second']")
    launch(dgbench)  # so Mine is outdated on the first dataset alone
    found = dg.read_sweep("s")
    assert "Mine‡" in found.table(across="algorithms").splitlines()[2]
    figure = found.plot(by="lr")
    assert [text.get_text() for text in figure.legends[0].texts] == ["Mine‡", "ERM"]
    assert "OUTDATED" in figure.get_supxlabel()
    for frame in found.runs, found.evaluations:
        is_old = (frame["algorithm"] == "Mine") & (frame["dataset"] == "Apart")
        assert list(frame["outdated"]) == list(is_old)
    for flags in ["--final"], []:
        said = dgbench("export", "s", "--dataset", "Apart", "--force", *flags).stderr
        assert re.search("(one of|chose) ERM .* runs are outdated: Mine", said)


def test_a_row_that_mixes_two_versions_stays_marked_whichever_is_on_disk(dgbench):
    write("all.py", DATASET, algorithm("-1"))
    sweep(["Mine"], ["all.py"])
    launch(dgbench)
    edit("all.py", "-1 * self", "+1 * self")
    launch(dgbench, "--set", "trials=2")
    assert scores(dgbench) == {"Mine": (WRONG + RIGHT, True)}
    edit("all.py", "+1 * self", "-1 * self")
    assert scores(dgbench) == {"Mine": (WRONG + RIGHT, True)}
    Path("all.py").unlink()
    assert scores(dgbench) == {"Mine": (WRONG + RIGHT, True)}


def test_a_pack_still_shows_that_two_rows_had_different_datasets(dgbench):
    write("data.py", "import helper", DATASET + PREPROCESSING.replace("0", "helper.SCALE"))
    Path("helper.py").write_text("SCALE = 0")
    sweep(["ERM"], ["data.py"])
    launch(dgbench)
    edit("helper.py", "0", "1")
    launch(dgbench, "--set", "algorithms=['ERM', 'CORAL']")
    assert scores(dgbench) == {"ERM": (CHANCE, True), "CORAL": (RIGHT, False)}
    assert "another version of helper.py" in dgbench("store", "pack", "s", "--out", "s.zip").stderr
    dgbench("store", "merge", "s.zip", "--store", "theirs")
    assert scores(dgbench, "--store", "theirs") == {"ERM": (CHANCE, True), "CORAL": (RIGHT, False)}
    Path("data.py").unlink()  # now nothing tells which version is the present one
    dgbench("store", "merge", "results/store", "--store", "later")
    assert scores(dgbench, "--store", "later") == {"ERM": (CHANCE, True), "CORAL": (RIGHT, True)}
    assert dgbench.json("sweep", "status", "s", "--store", "later")["outdated"] == ["ERM", "CORAL"]


@pytest.mark.parametrize(
    ("path", "absolute", "shared"),
    [
        ("../lib/x.py", "/home/ada/lib/x.py", r"\.\./lib/x\.py"),
        ("../../bo/lib/x.py", "/home/bo/lib/x.py", r"…/\w{8}/x\.py"),
    ],
)
def test_a_shared_record_names_no_home_folder_and_still_matches(path, absolute, shared):
    record = FileRecord(role="algorithm", path=path, hash="1", absolute=absolute)
    assert re.fullmatch(shared, record.portable().path)
    assert (record.portable().absolute, record.portable().key) == ("", record.key)


def test_a_copied_project_never_trains_the_originals_code(dgbench, monkeypatch, tmp_path):
    original, copy = tmp_path / "original", tmp_path / "copy"
    write(original / "all.py", DATASET, algorithm("-1"))
    monkeypatch.chdir(original)
    sweep(["Mine"], ["all.py"])
    launch(dgbench)
    monkeypatch.chdir(shutil.copytree(original, copy))
    assert "nothing to train" in launch(dgbench).stderr
    assert scores(dgbench) == {"Mine": (WRONG, False)}

    monkeypatch.chdir(shutil.copytree(original, copy, dirs_exist_ok=True))
    edit("all.py", "-1 * self", "+1 * self")
    refusal = launch(dgbench, "--rerun", "Mine", sweep="s", exits=2).stderr
    assert str(original / "s.toml") in refusal
    assert str(copy / "s.toml") in refusal
    launch(dgbench, "--rerun", "Mine")
    assert scores(dgbench) == {"Mine": (RIGHT, False)}


def test_a_built_in_is_outdated_once_its_version_has_risen(dgbench, monkeypatch):
    write("data.py", DATASET)
    sweep(["ERM", "CORAL"], ["data.py"])
    launch(dgbench)
    monkeypatch.setitem(RISEN, ("algorithm", "CORAL"), 99)
    assert scores(dgbench) == {"ERM": (RIGHT, False), "CORAL": (RIGHT, True)}
    assert "another version of the built-in algorithm CORAL" in dgbench("table", "s").stdout
    assert dgbench.json("sweep", "status", "s")["outdated"] == ["CORAL"]


def test_the_list_of_risen_versions_is_that_of_the_built_ins():
    registry = Registry()
    versions = {
        (offer.kind, offer.name): registry.load(offer.kind, offer.name).version
        for offer in registry.offers
        if offer.plugin.is_built_in and offer.kind in ("algorithm", "backbone", "dataset")
    }
    assert len(versions) > 50
    assert {key: version for key, version in versions.items() if version != 1} == RISEN
