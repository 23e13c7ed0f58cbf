"""The sweep key `hold_out`."""

import io

import numpy as np
import pandas as pd
import pytest

import dgbench as dg
from tests.helpers import finish, plan_of, train_into, trainer_of
from tests.training import slopes

YEARS = {"datasets": ["Slopes"], "targets": None, "plugins": [slopes.__file__]}


def columns(**keys):
    [dataset] = plan_of(**YEARS | keys).datasets
    return {t.label: (dataset.roles_of(t).sources, t.domains) for t in dataset.targets[0]}


def test_later_trains_on_earlier_domains_only():
    assert columns(hold_out="later") == {
        "2002": (("2001",), ("2002",)),
        "2003": (("2001", "2002"), ("2003",)),
        "2004": (("2001", "2002", "2003"), ("2004",)),
    }
    together = columns(hold_out="later", targets=[["2004", "2002"]])
    assert together == {"2002+2004": (("2001",), ("2002", "2004"))}
    with pytest.raises(dg.InputError, match="no domain comes before 2001"):
        columns(hold_out="later", targets=["2001", "2003"])


def test_all_but_one_trains_on_each_domain_alone():
    found = columns(hold_out="all-but-one")
    assert list(found) == ["from 2001", "from 2002", "from 2003", "from 2004"]
    assert found["from 2002"] == (("2002",), ("2001", "2003", "2004"))
    assert columns(hold_out="all-but-one", targets=["2003"]) == {
        f"2003 from {source}": ((source,), ("2003",)) for source in ("2001", "2002", "2004")
    }


def test_the_future_changes_nothing():
    keys = YEARS | {"hold_out": "later", "targets": ["2003"]}
    plain, scrambled = (
        finish(trainer_of(f"[dataset.Slopes]\nscramble = {each}", **keys))
        for each in ([], ["2004"])
    )
    assert {domain for domain, _ in plain.splits} == {"2001", "2002", "2003"}
    np.testing.assert_array_equal(plain.sums["error"], scrambled.sums["error"])


def test_the_last_period_shares_its_runs_with_an_ordinary_sweep():
    each, later = (
        {run.spec.held_out: run.id for run in plan_of(**YEARS, hold_out=how).runs()}
        for how in ("each", "later")
    )
    assert [targets for targets in later if later[targets] == each[targets]] == [("2004",)]


def test_a_rules_extra_runs_leave_out_the_future_too(dgbench, store):
    keys = {"hold_out": "later", "targets": ["2003"], "rules": ["leave-one-domain-out"]}
    plan = plan_of(**YEARS | keys | {"algorithms": ["Saved"]})
    assert {run.roles.sources for run in plan.runs()} == {("2001", "2002"), ("2001",), ("2002",)}
    train_into(store, plan)
    scores = pd.read_csv(io.StringIO(dgbench("table", "toy", "--format", "csv").stdout))
    main = store.runs.result(next(plan.runs()).id).by_split()["2003", "in"]
    assert scores["value"].tolist() == pytest.approx([np.sqrt(main["squared_error"].item() / 40)])


def test_each_source_has_draws_of_its_own():
    keys = {"hold_out": "all-but-one", "targets": ["2003"], "draws": "per-target"}
    assert len({run.spec.draw for run in plan_of(**YEARS | keys).runs()}) == 3


def test_listed_runs_with_one_target_say_which_domains_they_leave_out(store):
    train_into(store, plan_of(hold_out="all-but-one"))
    for runs in (dg.plan_sweep("toy.toml"), dg.read_sweep("toy").runs):
        assert set(runs["held_out"]) == {"north"}
        assert sorted(runs["unused"]) == ["east+south", "east+west", "south+west"]
