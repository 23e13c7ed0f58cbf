import re

import pytest

import dgbench as dg
from dgbench.design.cost import cost_of_a_trial
from dgbench.design.pilot import Pilot
from dgbench.report.joining.pairing import has_same_runs
from tests.refining.sweeps import plan_of, run_of

ONE_WIDTH = "[hparams]\nwidth = 4\n"


def ids(plan, label):
    return [run.id for run in plan.own_runs([label])]


def test_a_refined_row_has_its_bases_runs_as_parents_and_ends_each_trial():
    plan = plan_of({"E": "Ensemble", "P": "prior"}, trials=2, rules=["leave-one-domain-out"])
    alone = plan_of({}, listed=["ERM"], trials=2, rules=["leave-one-domain-out"])
    assert ids(plan, "ERM") == ids(alone, "ERM")
    one_trial = ["ERM"] * 3 * 4 + ["E"] * 4 + ["P"] * 2 * 4
    assert [run.algorithm.label for run in plan.runs()] == one_trial * 2
    for run in plan.own_runs(["E"]):
        place = run.spec.trial, run.spec.held_out
        same = [r.id for r in alone.runs() if (r.spec.trial, r.spec.held_out) == place]
        assert list(run.spec.refine.parents) == same
    assert run_of(plan, "ERM").keep == ("predictions", "weights")
    assert run_of(plan_of({"E": "ensemble"}), "ERM").keep == ("predictions",)


def test_settings_go_to_the_base_or_the_refinement_that_has_them():
    tables = "[hparams.Prior]\nstrength = [1, 2, 3]\n[hparams.B]\nstrength = 5\nlr = 0.5\n"
    plan = plan_of({"A": "Prior", "B": "Prior"}, tables, listed=["ERM"])
    _, a, b = plan.datasets[0].algorithms
    assert [each["strength"] for each in a.settings[0]] == [1, 2, 3]
    assert b.settings[0] == ({"strength": 5},)
    assert (a.trained.label, b.trained.label) == ("ERM", "base of B")
    assert {each["lr"] for each in b.trained.settings[0]} == {0.5}
    assert not has_same_runs(a, b)


def test_a_registered_row_shares_the_runs_of_the_class_that_it_extends():
    plan = plan_of({}, ONE_WIDTH, listed=["Narrow"])
    lr = "lr = { choice = [1e-3, 2e-3] }"
    assert ids(plan, "ERM") == ids(plan_of({}, ONE_WIDTH + lr, listed=["ERM"]), "ERM")
    longer = plan_of({"More": "Prior"}, ONE_WIDTH, base="Narrow")
    assert longer.datasets[0].algorithms[0].refines.title == "Mean, then Prior"


def test_more_candidates_cost_more_parents_and_no_more_refined_runs():
    plan = plan_of({"P": "Prior"})
    pilot = Pilot(plan, None, 2, 3, {}, {("Blobs", "ERM"): 10.0, ("Blobs", "P"): 1.0}, False, True)
    assert cost_of_a_trial(plan, pilot, 5) == (5 + 2, pytest.approx(52))


@pytest.mark.parametrize(
    ("rows", "keys", "cause"),
    [
        ({"R": "ensembel"}, {}, "algorithm.R.refine: unknown refinement 'ensembel'"),
        ({"R": []}, {}, "algorithm.R.refine"),
        ({"ERM": "ensemble"}, {}, "would be mistaken for plain ERM"),
        ({}, {"listed": ["ensemble"]}, "ensemble is a refinement, which needs a base"),
        ({"R": ["Centred", "Prior"]}, {}, "Centred adapts as it predicts, so it has to come last"),
        ({"R": ["Mean", "ensemble"]}, {}, "Mean leaves one model"),
        ({"R": ["ensemble", "OnFeatures"]}, {}, "which ensemble does not leave"),
        ({"R": "OnFeatures"}, {"base": "Stateful"}, "Stateful predicts with a `forward` of its"),
        ({"R": "Mean"}, {"tables": "[hparams]\nwidth = [4, 6]"}, "Mean: its networks differ"),
        ({"R": "Prior"}, {"tables": "[hparams]\nstrength = -1"}, "should be at least 0"),
        ({"R": "Prior"}, {"tables": "[hparams]\nstrength = {uniform = [0, 1]}"}, "every value"),
    ],
)
def test_what_cannot_be_refined_is_refused(rows, keys, cause):
    with pytest.raises(dg.InputError, match=re.escape(cause)):
        plan_of(rows, **keys)


def test_validation_rows_that_a_refinement_cannot_use_are_refused_at_planning(dgbench, store):
    # One validation row of each class, so each half lacks some.
    plan_of({"R": "ByHeart"}, "[dataset.Blobs]\nsizes = [9, 6, 6, 6]")
    error = dgbench("sweep", "launch", "toy.toml", exits=2).stderr
    assert re.search("R cannot run on Blobs without north, in trial 0: ByHeart.*no rows", error)
    assert not store.root.exists()
