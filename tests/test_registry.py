import sys
from pathlib import Path

import pytest

import dgbench as dg
from dgbench.registry import Registry
from tests.helpers import TOYS, plan_of, train_into

METRIC = """
import dgbench as dg
class Mine(dg.Metric):
    '''My metric.'''
    def compute(self, sums):
        return sums["correct"].sum(axis=-1)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a distribution with one entry point, as pip would lay it out."""
    site, modules = tmp_path / "site", []

    def install(name, code):
        info = site / f"{name}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[dgbench]\nplugin = {name}\n")
        (site / f"{name}.py").write_text(code)
        monkeypatch.syspath_prepend(site)
        modules.append(name)

    yield install
    for name in modules:
        sys.modules.pop(name, None)


def plugin_file(code, name="mine.py"):
    Path(name).write_text(code)
    return Path(name).absolute()


def test_an_installed_plugin_is_listed_beside_the_built_ins(install, dgbench):
    install("outside", METRIC + "@dg.hookimpl\ndef dgbench_metrics(): return {'mine': Mine}")
    listed = {entry["name"]: entry for entry in dgbench.json("list", "metrics")}
    assert listed.keys() >= {"accuracy", "balanced-accuracy", "f1", "worst-class", "mine"}
    assert listed["mine"]["plugin"] == "outside:plugin"
    assert listed["mine"]["summary"] == "My metric."


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import no_such_module", "No module named 'no_such_module'"),
        ("raise SystemExit(3)", "SystemExit"),
        ("def dgbench_metrics(): return ['mine']", "should return a dict"),
        ("def dgbench_metrics(): return 1 / 0", "ZeroDivisionError"),
        ("def dgbench_metric(): return {}", "Did you mean 'dgbench_metrics'?"),
        ("x = 1", "offers no"),
    ],
)
def test_a_broken_plugin_is_listed_with_its_error_and_harms_nothing(install, dgbench, code, cause):
    install("broken", code)
    [entry] = [entry for entry in dgbench.json("list", "plugins") if entry["error"]]
    assert entry["distribution"] == "broken 1.0"
    assert cause in entry["error"]
    assert Registry().load("metric", "f1").__name__ == "F1"
    with pytest.raises(dg.InputError, match="broken:plugin is broken"):
        Registry().load("metric", "mine")


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("'nowhere:Mine'", "cannot be imported"),
        ("int", "not a subclass of dgbench.Metric"),
        ("dg.Metric", "does not define compute"),
    ],
)
def test_a_bad_offer_is_refused_only_when_it_is_used(install, target, cause):
    install("half", METRIC + f"def dgbench_metrics(): return {{'bad': {target}, 'good': Mine}}")
    assert Registry().load("metric", "good").__name__ == "Mine"
    with pytest.raises(dg.InputError, match=cause):
        Registry().load("metric", "bad")


def test_a_name_that_two_plugins_claim_is_refused_naming_both(install):
    install("rival", METRIC + "def dgbench_metrics(): return {'F1': Mine, 'mine': Mine}")
    assert Registry().load("metric", "mine").__name__ == "Mine"
    with pytest.raises(dg.InputError, match="dgbench:metrics and rival:plugin"):
        Registry().load("metric", "f1")


def test_kinds_do_not_share_names(install):
    install("other", METRIC + "def dgbench_metrics(): return {'oracle': Mine}")
    assert Registry().load("rule", "oracle").oracle
    assert Registry().load("metric", "oracle").__name__ == "Mine"


def test_a_file_without_hooks_offers_the_public_classes_that_it_defines():
    imported = "from dgbench_plugins.metrics.classification import Accuracy\n"
    file = plugin_file(imported + METRIC + "class _Base(Mine): pass")
    assert [o.name for o in Registry([file]).offers if o.plugin.name == str(file)] == ["Mine"]


def test_a_file_is_read_afresh_after_an_edit_of_the_same_size():
    file = plugin_file(METRIC)
    assert Registry([file]).has("metric", "Mine")
    plugin_file(METRIC.replace("Mine", "Ours"))
    assert Registry([file]).has("metric", "Ours")


NAMESAKES = """
import dgbench as dg
from dgbench_plugins.algorithms.erm import ERM
class Linear(ERM):
    pass
class MAE(dg.Metric):
    def compute(self, sums):
        return sums["correct"].sum(axis=-1)
"""


def test_a_users_plugin_keeps_a_name_that_was_built_in_later(store):
    plugins = [str(TOYS), str(plugin_file(NAMESAKES))]
    plan = plan_of(algorithms=["Linear"], select_metric="mae", plugins=plugins, keep=["weights"])
    train_into(store, plan)
    [run] = plan.runs()
    assert list(store.runs.result(run.id).steps) == [4, 8, 12]
    assert (plan.select_metric, plan.metric_plugins["MAE"]) == ("MAE", plugins[1])


def test_a_users_label_keeps_a_name_that_was_built_in_later():
    tables = "[algorithm.linear]\nbase = 'ERM'\naverage = 'SMA'\n[dataset.heart]\nkind = 'Blobs'"
    [run] = plan_of(tables, algorithms=["linear"], datasets=["heart"]).runs()
    assert (run.algorithm.label, run.spec.algorithm.name) == ("linear", "ERM")
    assert (run.dataset.label, run.spec.dataset.name) == ("heart", "Blobs")
