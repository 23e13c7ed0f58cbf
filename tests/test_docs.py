"""The examples in the documentation are run as they are printed."""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from dgbench.launch.slurm.request import config_file, make_request
from dgbench.planning.planner import make_plan
from dgbench.planning.slurm_settings import Slurm
from dgbench.planning.sweep_file import SweepFile, read_origin
from dgbench.registry import Registry
from tests import catalogue
from tests.helpers import ROOT, code_blocks, train_into

PAGES = [ROOT / "README.md", *sorted([*ROOT.glob("results/**/README.md"), *ROOT.glob("docs/*.md")])]


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return "\n".join(code_blocks(page, language))


def test_the_plugin_page_is_a_plugin_that_learns(dgbench, store):
    Path("my_plugin.py").write_text(blocks("docs/plugins.md", "python"))
    Path("mine.toml").write_text(blocks("docs/plugins.md", "toml"))
    train_into(store, make_plan(read_origin(Path("mine.toml"))))
    lines = dgbench("table", "mine", "--format", "csv").stdout.splitlines()[1:]
    assert len(lines) == 5 * 3 * 2
    assert min(float(line.split(",")[-1]) for line in lines) > 0.75  # chance is a half


def test_the_readmes_method_plans_and_trains(dgbench):
    Path("my_method.py").write_text(blocks("README.md", "python").partition("import pandas")[0])
    Path("mine.toml").write_text(blocks("README.md", "toml"))
    assert "18 runs" in dgbench("sweep", "plan", "mine.toml").stdout
    arguments = "run --plugin my_method.py -a RiskVariance -d BMNISTR-1 -t M0 --steps 2"
    assert "Selected step 2" in dgbench(*arguments.split()).stdout


def test_the_sweep_file_page_plans_and_names_every_key(dgbench):
    Path("example.toml").write_text(blocks("docs/sweep-files.md", "toml"))
    runs = dgbench.json("sweep", "plan", "example.toml")
    assert len(runs) == 3 * 5 * (1 + 1 + 1 + 3) * (2 + 5 + 4)
    for key in SweepFile.model_fields:
        assert re.search(rf"`\[?{key}[`.\]]", text_of("docs/sweep-files.md")), key


@pytest.mark.shared
def test_the_own_data_page_leads_from_the_heart_file_to_predictions(dgbench, capsys, shared_data):
    shutil.copy(shared_data / "tables/heart.csv", "heart.csv")
    page = "docs/own-data.md"
    smaller = blocks(page, "toml").replace("candidates = 3", "candidates = 1\ntrials = 1")
    Path("heart.toml").write_text(smaller.replace("steps = 200", "steps = 10"))
    for line in blocks(page, "bash").splitlines():
        dgbench(*line.split()[1:])
    assert "At a new site like these 4" in Path("heart-report/report.md").read_text()
    rows = pd.read_csv("predictions.csv")
    assert roc_auc_score(rows["HeartDisease"] > 0, rows["p_ill"]) > 0.88
    exec(blocks(page, "python"))
    assert capsys.readouterr().out.startswith("('healthy', 'ill')")


def test_every_option_for_own_data_is_documented():
    text = "".join(text_of(f"docs/{page}.md") for page in ("own-data", "table-files", "text"))
    for kind in ("table", "image-folder", "arrays"):
        for option in Registry().load("dataset", kind).Options.model_fields.keys() - {"hierarchy"}:
            assert re.search(rf"`{option}|^{option} = ", text, re.MULTILINE), option


def test_the_refinements_page_plans_and_names_every_built_in_and_setting(dgbench):
    page, registry = "docs/refinements.md", Registry(only=["dgbench:refinements"])
    Path("refined.toml").write_text(blocks(page, "toml"))
    # ERM and SMA, the ensemble, Tent's three rates, and EoA.
    assert len(dgbench.json("sweep", "plan", "refined.toml")) == 3 * (2 * 6 + 1 + 3 + 1)
    for name in registry.names("refinement"):
        cls = registry.load("refinement", name)
        assert [each for each in (name, *cls.space) if f"`{each}`" not in text_of(page)] == []
        assert re.search(r"Paper:.*Objective:.*Departures", cls.__doc__, re.DOTALL)


def test_the_hierarchy_pages_example_plans(dgbench):
    Path("odd.toml").write_text(blocks("docs/label-hierarchy.md", "toml"))
    assert len(dgbench.json("sweep", "plan", "odd.toml")) == 3 * (1 + 1 + 3) * (1 + 3)


def test_the_slurm_pages_files_make_a_request_and_it_names_every_key():
    site, sweep = code_blocks("docs/slurm.md", "toml")
    config_file().parent.mkdir(parents=True)
    config_file().write_text(site)
    Path("mine.toml").write_text(sweep)
    request = make_request(make_plan(read_origin(Path("mine.toml"))), "auto", None, pytest.fail)
    assert (request.options["account"], request.workers, request.max_jobs) == ("my-lab", 4, 20)
    for key in Slurm.model_fields:
        assert f"`{key}`" in text_of("docs/slurm.md")


def test_the_readme_repeats_the_published_table():
    assert text_of("results/quickstart/tables.md") in text_of("README.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)#]+)", text_of(page))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_catalogue_is_current_and_every_entry_is_whole():
    assert text_of(catalogue.PAGE) == catalogue.page(), "run: python -m tests.catalogue"
    tests = catalogue.verifications()
    for entry in catalogue.built_ins():
        assert tests[entry.name], f"no test verifies {entry.name}"
        assert "Paper:" in entry.cls.__doc__
        assert "Objective:" in entry.cls.__doc__
    assert f"[{len(catalogue.built_ins())} algorithms]" in text_of("README.md")
