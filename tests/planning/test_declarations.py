"""What an algorithm declares, as planning and tables act on it."""

from pathlib import Path

import pytest

import dgbench as dg
from dgbench.planning.search import Search, merge_spaces
from tests.helpers import TOYS, plan_of, train_into

DECLARING = """
from torch import nn
import dgbench as dg
from dgbench_plugins.algorithms.erm import ERM

class Even(ERM):
    needs_even_batches = True

class Trained(dg.Backbone):
    @classmethod
    def is_pretrained(cls, options):
        return True

    def build(self):
        self.feature_dim, self.stages = 4, nn.Sequential(nn.Linear(2, 4))
        self.head = nn.Sequential(nn.Tanh(), nn.Linear(4, self.n_classes), nn.LogSoftmax(1))
"""


@pytest.fixture
def plugins():
    Path("declaring.py").write_text(DECLARING)
    return [str(TOYS), "declaring.py"]


@pytest.mark.parametrize(
    ("name", "keys", "reason"),
    [
        ("ARM", {}, "ARM cannot run on Blobs: it needs images or signals"),
        ("MixStyle", {}, "MixStyle cannot run on Blobs: it needs a backbone with feature maps"),
        ("Fishr", {"backbone": "Trained"}, "head ends in a linear layer"),
        ("MTL", {"backbone": "Trained"}, "head begins with a linear layer"),
        ("Even", {"sampler": "pooled"}, "which the pooled sampler does not give"),
        ("EQRM", {"targets": [["north", "east", "south"]]}, "needs 2 source domains"),
    ],
)
def test_what_cannot_run_is_refused_with_the_reason(plugins, name, keys, reason):
    with pytest.raises(dg.InputError, match=reason):
        plan_of(algorithms=[name], plugins=plugins, **keys)


@pytest.mark.parametrize(("backbone", "warned"), [("mlp", ["MIRO", "LPFT"]), ("Trained", [])])
def test_planning_warns_of_a_backbone_that_is_not_pretrained(plugins, backbone, warned):
    said = []
    plan_of(
        algorithms=["ERM", "MIRO", "LPFT"], plugins=plugins, backbone=backbone, warn=said.append
    )
    assert [line.split()[0] for line in said if "pretrained" in line] == warned


def test_tables_say_what_sets_a_row_apart(dgbench, store):
    algorithms = ["ERM", "MTL", "DANN", "CDANN", "MIRO", "IRM"]
    train_into(store, plan_of(algorithms=algorithms, optimizer="sgd"))
    table = dgbench("table", "toy").stdout
    assert "| MTL† " in table
    assert table.count("†") == 2
    assert "- † Transductive: MTL." in table
    assert "- DANN, CDANN: trained with adam, whichever" in table
    assert "- MIRO: meant for a pretrained backbone, which mlp is not." in table
    assert "end inside the warm-up of: IRM." in table
    assert "MTL†" in dgbench("table", "toy", "--across", "algorithms").stdout
    assert r"MTL\dag{}" in dgbench("table", "toy", "--format", "latex").stdout
    assert ",MTL," in dgbench("table", "toy", "--format", "csv").stdout


def rates(hparams=""):
    plan = plan_of(f"[hparams]\n{hparams}", algorithms=["DANN"], candidates=3)
    [settings] = plan.datasets[0].algorithms[0].settings
    return [(each["lr"], each["lr_g"], each["lr_d"]) for each in settings]


def test_a_follower_takes_its_leaders_value_or_its_own_draw_of_it():
    defaults, *drawn = rates()
    assert defaults == (1e-3, 1e-3, 1e-3)
    assert all(lr == lr_g != lr_d for lr, lr_g, lr_d in drawn)
    assert all(1 <= lr_d <= 2 for _, _, lr_d in rates("lr = { uniform = [1, 2] }")[1:])
    assert set(rates("lr = 0.5")) == {(0.5, 0.5, 0.5)}
    assert rates("lr = [1, 2]") == [(1, 1, 1), (2, 2, 2)] * 3
    assert set(rates("lr = 0.5\nlr_g = 0.25")) == {(0.5, 0.25, 0.5)}
    with pytest.raises(dg.InputError, match="lr_d: should be at least 0"):
        rates("lr_d = -1")


@pytest.mark.parametrize("name", ["CORAL", "MMD", "IRM", "IB_ERM", "Fishr", "SelfReg"])
def test_a_batch_in_which_the_penalty_would_vanish_is_refused(name):
    with pytest.raises(dg.InputError, match=f"batch_size: {name} needs 2 rows"):
        plan_of("[hparams]\nbatch_size = [1, 8]", algorithms=[name])


def test_a_hyperparameter_may_follow_one_that_follows_another():
    space = merge_spaces([{"a": dg.Like("lr")}, {"b": dg.Like("a")}])
    for setting in Search(space).settings(0, 3):
        assert setting["a"] == setting["b"] == setting["lr"]


def test_a_method_with_no_domains_to_compare_is_named_and_still_trained(dgbench, store):
    said, targets = [], [["north", "east", "south"]]
    algorithms = ["ERM", "CORAL", "GroupDRO", "CausIRL_CORAL", "Mixup"]
    train_into(store, plan_of(algorithms=algorithms, targets=targets, warn=said.append))
    assert [line.split()[0] for line in said] == ["CORAL", "GroupDRO"]
    note = "- CORAL, GroupDRO: ERM, or nearly so, with one source domain, which is all that every"
    assert note in dgbench("table", "toy").stdout


@pytest.mark.parametrize(
    ("rule", "warnings"), [("training-domain", 0), ("leave-one-domain-out", 1)]
)
def test_a_rules_extra_runs_may_be_the_ones_with_one_source(rule, warnings):
    said = []
    plan_of(algorithms=["CORAL"], targets=[["north", "east"]], rules=[rule], warn=said.append)
    assert ["some runs have" in line for line in said] == [True] * warnings
