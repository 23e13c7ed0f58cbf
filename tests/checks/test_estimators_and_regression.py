from pathlib import Path

import pytest

from dgbench.checks import CheckFailed, checks_for, estimators
from tests.helpers import ROOT

BROKEN = Path(__file__).with_name("broken_estimators.py")
# The plugin, the check that catches it, and what that says.
ESTIMATORS = [
    ("Modelless", "loads", "fit_model"),
    ("ReversesItsClasses", "learns", "0% on an easy task"),
    ("PosesAsAConstant", "learns", "its answers vary"),
    ("SeedsItself", "repeats", "self.seed"),
    ("CrashesWhenDeep", "candidates", "with deep = True"),
    ("ValidatesOnTheLastSource", "domains", "with 1 source"),
    ("PadsItsProbabilities", "absent-classes", "never saw"),
    ("CentresItsRows", "predicts-rows-alone", "other rows"),
    ("KeepsLearning", "splits-stay-apart", "should change nothing"),
    ("SavesTooLittle", "exports", "from_arrays.*predicts otherwise"),
]
REGRESSION = [
    ("ClassifiesNumbers", "regression", "declares regression"),
    ("KeepsCrossEntropy", "regression", "self.task.loss"),
    ("CastsItsLabels", "learns", "an R² of"),
    ("AveragesProbabilities", "regression", "not a logit: .*an R² of"),
    ("MixesTasks", "loads", "lack correct"),
    ("PrefersErrors", "direction", "higher_is_better"),
    ("ErrorsInPercent", "scale", "fractions of 1"),
    ("RelativeError", "absent-classes", "all labels are equal"),
    ("FixedPrices", "examples", "every label is 7"),
]


def checks_of(plugin):
    return {check.name: check for check in checks_for(plugin, [BROKEN])}


@pytest.mark.parametrize(("plugin", "name", "message"), ESTIMATORS + REGRESSION)
def test_a_broken_plugin_is_caught(plugin, name, message):
    with pytest.raises(CheckFailed, match=message):
        checks_of(plugin)[name]()


def test_every_check_of_estimators_has_a_broken_plugin_and_is_documented():
    page = (ROOT / "docs/plugin-checks.md").read_text().partition("## Estimators")[2]
    assert {name for _, name, _ in ESTIMATORS} == {"loads", *estimators.suite.checks}
    assert [n for n in estimators.suite.checks if f"`{n}`" not in page.partition("##")[0]] == []


@pytest.mark.parametrize("plugin", ["OnlyRegresses", "LeastBias", "Prices"])
def test_a_sound_plugin_for_regression_alone_passes(dgbench, plugin):
    said = dgbench("plugin", "check", plugin, "--plugin", BROKEN).stdout
    assert said.endswith(" passed, 0 failed, 0 skipped.\n")


def test_only_a_class_with_both_tasks_has_the_check_regression():
    names = ["ERM", "CDANN", "Linear", "OnlyRegresses", "ensemble", "tent"]
    assert [n for n in names if "regression" in checks_of(n)] == ["ERM", "Linear", "ensemble"]


def test_it_is_no_success_if_nothing_ran(dgbench):
    said = dgbench("plugin", "check", "RefusesEverything", "--plugin", BROKEN, exits=2)
    assert "only counts" in said.stderr


def test_the_list_says_which_algorithms_do_regression(dgbench):
    tasks = {
        e["name"]: e["tasks"]
        for e in dgbench.json("list", "algorithms", "--plugin", BROKEN)
        if not e["error"]
    }
    assert tasks["Linear"] == tasks["ERM"] == ["classification", "regression"]
    assert (tasks["CDANN"], tasks["OnlyRegresses"]) == (["classification"], ["regression"])
    lines = [line.split()[:2] for line in dgbench("list", "refinements").stdout.splitlines()]
    assert lines[0] == ["name", "regression"]
    assert ["ensemble", "yes"] in lines
    assert ["tent", "yes"] not in lines


def test_a_new_estimator_passes(dgbench):
    dgbench("plugin", "new", "near", "--kind", "estimator")
    assert "def dgbench_algorithms(" in Path("near/dgbench_near/__init__.py").read_text()
    file = Path("near/dgbench_near/estimator.py").absolute()
    assert dgbench("plugin", "check", file).stdout.endswith("10 passed, 0 failed, 0 skipped.\n")
    dgbench("sweep", "plan", "near/near.toml", "--set", f"plugins=['{file}']")
