"""`dgbench report`."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dgbench.report.document.portable import without_folders
from tests.helpers import compile_latex
from tests.report.made_up import OTHER, fill_lifelike, fill_scores
from tests.report.test_claims import SCORES
from tests.report.test_papers import NAMES, Page


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_file()
    }


def report(dgbench, *flags):
    assert dgbench("report", "toy", "--out", "out", *flags).stdout == "out/index.html\n"
    return Path("out/report.md").read_text(encoding="utf-8")


def test_the_verdict_is_in_plain_words(store, dgbench):
    # Good gains 19, 20 and 21, and the critical t is 8.57.
    fill_scores(store, SCORES)
    text = report(dgbench, "--plot", "none")
    assert re.findall("^- (.*)", text, re.MULTILINE)[:4] == [
        "Good is better than ERM, by 20.0 points (95% interval +15.1 to +24.9).",
        "Worse than ERM: Bad.",
        "Noisy cannot be told from ERM. That does not show it to be equal.",
        "Good has the best mean accuracy, 80.0%, but Noisy could also be the best.",
    ]
    assert "Nothing was tuned" in text
    assert Path("out/tables.md").read_text(encoding="utf-8") == dgbench("table", "toy").stdout
    assert Path("out/scores.csv").read_text() == dgbench("table", "toy", "--format", "csv").stdout


def test_the_fair_rule_and_the_mean_over_datasets_lead(store, dgbench):
    keys = {"datasets": ["Blobs", "Other"], "rules": ["oracle", "training-domain"], "trials": 2}
    fill_scores(store, SCORES, OTHER, **keys)
    text = report(dgbench, "--plot", "none")
    headings = re.findall("^### (.*)", text, re.MULTILINE)
    assert headings[::3] == [
        f"Mean of 2 datasets, {x}" for x in ("training-domain", "oracle (ORACLE)")
    ]
    assert "is better than" not in text
    assert "Too few trials" in text


def test_the_page_stands_alone_with_hostile_names_and_no_path(store, dgbench, tmp_path):
    lost = NAMES[1]
    keys = {"candidates": 2, "overrides": [f"plugins=['{Path(__file__).parents[1] / 'toys.py'}']"]}
    fill_lifelike(store, ["ERM", *NAMES], skip=lambda run: run.algorithm.label == lost, **keys)
    done = dgbench("report", "toy", "--out", tmp_path / "out", "--store", store.root)
    assert "has holes" in done.stderr
    files = contents("out")
    page = Page(files["index.html"].decode())
    assert not page.tags & {"script", "b"}
    assert all(name in page.texts for name in NAMES)
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    pictures = re.findall(r"\]\((plots/.*)\)", files["report.md"].decode())
    assert sorted(pictures) == sorted(name for name in files if name.endswith(".png"))
    assert len(pictures) == sum("image/png" in address for address in page.addresses) == 5
    for folder in (tmp_path, Path(__file__).parents[1]):
        assert [name for name, content in files.items() if bytes(folder) in content] == []
    compile_latex(files["tables.tex"].decode())


def test_its_own_command_makes_the_same_files_again(store, dgbench):
    fill_scores(store, SCORES)
    flags = ["--baseline", "Bad", "--algorithm", "Good", "--digits", 0, "--plot", "differences"]
    [command] = re.findall("^dgbench (report .*)", report(dgbench, *flags), re.MULTILINE)
    first = contents("out")
    shutil.rmtree("out")
    dgbench(*shlex.split(command))
    assert contents("out") == first


def test_a_sweep_with_no_results_has_a_report_of_its_holes(store, dgbench):
    fill_scores(store, {"ERM": [None] * 3, "Mine": [None] * 3}, candidates=2)
    text = report(dgbench)
    assert "nothing is claimed" in text
    assert "Runs finished: 0 of 12." in text
    assert not Path("out/plots").exists()


def test_a_folder_that_cannot_be_made_is_bad_input(store, dgbench):
    fill_scores(store, SCORES, trials=1)
    assert "cannot write" in dgbench("report", "toy", "--out", "toy.toml/x", exits=2).stderr


@pytest.mark.parametrize(
    ("text", "published"),
    [
        ('path = "/home/me/my data/a.csv"', 'path = "…/a.csv"'),
        ("p = ['~/x/a.py', 'b/c.py']", "p = ['…/a.py', 'b/c.py']"),
        ("dataset.x.path=/srv/images/", "dataset.x.path=…/images/"),
        ('backbone = "timm/resnet18"  # 1 / 2', 'backbone = "timm/resnet18"  # 1 / 2'),
    ],
)
def test_folders_are_left_out(text, published):
    assert without_folders(text) == published


@pytest.mark.shared
def test_an_imported_sweep_has_a_report(dgbench, shared_data):
    dgbench("import", "domainbed", shared_data / "domainbed-sweep", "--name", "toy")
    text = report(dgbench, "--rule", "training-domain")
    assert "ERM has a mean of 78.3%." in text
    assert "dgbench import domainbed DIR --name toy" in text
    assert "sweep launch" not in text
    assert str(shared_data) not in text


def test_it_loads_neither_torch_nor_scipy_stats(store):
    fill_scores(store, SCORES, plugins=[], datasets=["MNISTR"], targets=["M0"])
    code = (
        "import sys; from dgbench.cli import main\n"
        "main(['report', 'toy', '--out', 'out', '--plot', 'none'], standalone_mode=False)\n"
        "assert not {'torch', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", ["index.html", "report.md", "tables.tex", "scores.csv"])
def test_a_file_of_the_user_is_not_replaced(store, dgbench, name):
    fill_scores(store, SCORES, trials=1)
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    assert name in dgbench("report", "toy", "--out", "out", exits=2).stderr
    assert contents("out") == {name: b"mine"}
    forced = report(dgbench, "--plot", "none", "--force")
    assert report(dgbench, "--plot", "none") == forced


def test_a_plot_left_from_an_earlier_report_is_named(store, dgbench):
    fill_scores(store, SCORES, trials=1)
    report(dgbench, "--plot", "heatmap")
    [plot] = Path("out/plots").iterdir()
    assert plot.name in dgbench("report", "toy", "--out", "out", "--plot", "none").stderr
    assert plot.exists()


def test_the_best_is_not_said_to_beat_a_row_that_was_not_compared(store, dgbench):
    fill_scores(store, {"ERM": SCORES["ERM"], "Good": SCORES["Good"], "Lost": [99, 99, None]})
    assert "each of the others that were compared is" in report(dgbench, "--plot", "none")
