"""Rules on hand-made records, and the wall between them and the target."""

import dataclasses

import numpy as np
import pytest

import dgbench as dg
from dgbench.selection.criteria import load_criteria
from dgbench.selection.selector import reader, select
from tests.helpers import made_up_result, plan_of, train_into

SOURCES = ["east/out", "south/out", "west/out"]
FAIR_RULES = ["training-domain", "leave-one-domain-out", "TwoFolds"]


def choices(plan, results, criteria=None):
    """(candidate, step, score) for each trial, from a function that makes up each run's result."""
    [row] = select(plan, criteria or load_criteria(plan), results)
    [selections] = row.selections.values()
    return [s and (s.candidate, s.step, round(100 * s.value, 6)) for s in selections]


def from_records(records):
    """The target's score tells which checkpoint was reported: 10 × candidate + 1, 2 or 3."""

    def result(run):
        others = tuple(domain for domain in run.spec.held_out if domain != "north")
        key = (run.candidate, *others) if others else run.candidate
        marker = {"north/in": [10 * run.candidate + k + 50 * len(others) for k in (1, 2, 3)]}
        return made_up_result(run, marker | records.get(key, {}))

    return result


# Each rule has a different winner in these records.
RECORDS = {
    0: {"east/out": [99, 0, 0], "north/out": [0, 99, 60]},
    1: dict.fromkeys(SOURCES, (50, 70, 60)) | {"north/out": [99, 0, 50]},
    2: dict.fromkeys(SOURCES, (69, 69, 69)) | {"north/out": [0, 0, 55]},
    (0, "east"): {"east/in": [99, 99, 99], "east/out": [99, 99, 99]},
    (1, "east"): {"east/out": [99, 99, 99]},
    (1, "south"): {"south/out": [99, 99, 99]},
    (2, "east"): {"east/in": [40, 60, 0]},
    (2, "south"): {"south/in": [40, 20, 0]},
    (2, "west"): {"west/in": [40, 30, 99]},
}


@pytest.mark.parametrize(
    ("rule", "winner"),
    [("training-domain", (1, 8, 12)), ("leave-one-domain-out", (2, 4, 21)), ("oracle", (0, 12, 3))],
)
def test_each_rule_picks_the_known_winner(rule, winner):
    assert choices(plan_of(rules=[rule], candidates=3), from_records(RECORDS)) == [winner]


def test_ties_go_to_the_last_candidate_and_its_earliest_step():
    # Equal means, though 0.1 + 0.2 + 0.3 and 0.3 + 0.2 + 0.1 differ in floating point.
    rising, falling = ([[0, n, n] for n in order] for order in ([10, 20, 30], [30, 20, 10]))
    for first, second in ((rising, falling), (falling, rising)):
        records = {k: dict(zip(SOURCES, v, strict=True)) for k, v in enumerate([first, second])}
        assert choices(plan_of(candidates=3), from_records(records)) == [(1, 8, 12)]


def test_sources_count_equally_whatever_their_size():
    def result(run):
        made = made_up_result(run, {"east/out": [0, 90, 0], "west/out": [800, 0, 0]})
        made.sums["examples"][made.splits.index(("west", "out"))] = 1000
        return made

    assert choices(plan_of(), result) == [(0, 8, 0)]


def test_select_metric_decides_and_the_reported_metric_does_not():
    def result(run):
        made = made_up_result(run, {}, steps=(4, 8))
        examples = np.tile([90.0, 10.0], (len(made.splits), 2, 1))
        correct = np.tile([[90.0, 0.0], [63.0, 8.0]], (len(made.splits), 1, 1))
        return dataclasses.replace(made, sums={"examples": examples, "correct": correct})

    assert choices(plan_of(), result) == [(0, 4, 90)]
    assert choices(plan_of(select_metric="balanced-accuracy"), result) == [(0, 8, 71)]
    plan = plan_of()
    assert choices(plan, result, load_criteria(plan, metric="worst-class")) == [(0, 4, 0)]


def test_a_metric_may_be_better_when_lower():
    class Errors(dg.Metric):
        higher_is_better = False

        def compute(self, sums):
            return (sums["examples"] - sums["correct"]).sum(axis=-1)

    plan = plan_of(candidates=3)
    criteria = dataclasses.replace(load_criteria(plan), select_metric=Errors())
    assert choices(plan, from_records(RECORDS), criteria) == [(1, 8, 12)]


def test_across_trials_the_best_mean_wins_and_each_trial_keeps_its_own_step():
    curves = {(0, 0): [90, 0, 0], (1, 0): [0, 10, 0], (0, 1): [0, 0, 60], (1, 1): [60, 0, 0]}

    def result(run):
        scores = dict.fromkeys(SOURCES, curves[run.spec.trial, run.candidate])
        return made_up_result(run, scores | {"north/in": [1, 2, 3]})

    keys = {"trials": 2, "candidates": 2}
    assert choices(plan_of(**keys), result) == [(0, 4, 1), (1, 4, 1)]
    assert choices(plan_of(**keys, select="across-trials"), result) == [(1, 12, 3), (1, 4, 1)]


def test_the_score_is_on_the_80_or_the_whole_of_the_pooled_targets():
    def result(run):
        correct = {"north/in": [10], "north/out": [20], "east/in": [90], "east/out": [40]}
        made = made_up_result(run, correct, steps=[12])
        made.sums["examples"][made.splits.index(("east", "in"))] = 300
        return made

    both = [["north", "east"]]
    assert choices(plan_of(targets=both), result) == [(0, 12, 100 * 100 / 400)]
    assert choices(plan_of(targets=both, score_target="whole"), result) == [(0, 12, 26.666667)]


def test_a_diverged_runs_earlier_checkpoints_compete():
    def result(run):
        if run.candidate == 0:
            scores = dict.fromkeys(SOURCES, (80,)) | {"north/in": [7]}
            return made_up_result(run, scores, steps=[4], state="diverged")
        if run.candidate == 1:
            return made_up_result(run, {}, steps=[], state="diverged")
        return made_up_result(run, dict.fromkeys(SOURCES, (70, 70, 70)))

    assert choices(plan_of(candidates=3), result) == [(0, 4, 7)]


@pytest.mark.parametrize("cut_short", [("north",), ("east", "north")])
def test_leaving_one_out_skips_a_step_that_any_of_its_runs_did_not_reach(cut_short):
    def result(run):
        length = 2 if run.spec.held_out == cut_short else 3
        scores = {f"{domain}/in": [10, 20, 99][:length] for domain in run.spec.held_out}
        return made_up_result(run, scores, steps=[4, 8, 12][:length])

    assert choices(plan_of(rules=["leave-one-domain-out"]), result) == [(0, 8, 20)]


@pytest.mark.parametrize(("how", "kept"), [("per-trial", True), ("across-trials", False)])
def test_a_search_that_lacks_one_run_selects_nothing(how, kept):
    def result(run):
        return "failed" if (run.spec.trial, run.candidate) == (1, 0) else made_up_result(run, {})

    first, second = choices(plan_of(trials=2, candidates=2, select=how), result)
    assert (first is not None, second) == (kept, None)


@pytest.mark.parametrize(("is_oracle", "visible"), [(False, set()), (True, {("north", "out")})])
def test_a_rule_is_shown_nothing_of_the_target_but_an_oracles_20(is_oracle, visible):
    seen = []

    class Spy(dg.SelectionRule):
        oracle = is_oracle

        def extra_runs(self, domains):
            return [dg.ExtraRun(hold_out=("east",))]

        def scores(self, candidate):
            seen.extend([candidate.main, *candidate.extra.values()])
            return {}

    plan = plan_of()
    choices(plan, from_records({}), dataclasses.replace(load_criteria(plan), rules={"spy": Spy()}))
    assert len(seen) == 2
    for run in seen:
        assert {split for split in run.sums if split[0] == "north"} == visible
        assert all(array.base is None for sums in run.sums.values() for array in sums.values())


@pytest.mark.parametrize("stratify", [False, True])
def test_scrambling_the_targets_labels_moves_the_oracle_and_no_other_rule(store, stratify):
    def selections(scramble):
        plan = plan_of(
            f"[dataset.Blobs]\nscramble = '{scramble}'\n[backbone_options]\nwidth = 16",
            algorithms=["ERM", "AFLAC"],
            rules=[*FAIR_RULES, "oracle"],
            trials=2,
            candidates=3,
            stratify=stratify,
        )
        train_into(store, plan)
        criteria = load_criteria(plan)
        found = {}
        for row in select(plan, criteria, reader(store, criteria)):
            found.setdefault(row.rule, []).extend(row.selections["north"])
        return found

    true, scrambled = selections(""), selections("north")
    for rule in true:
        before, after = ([(s.candidate, s.step) for s in each[rule]] for each in (true, scrambled))
        assert (before == after) == (rule in FAIR_RULES), rule
        assert [s.value for s in true[rule]] != [s.value for s in scrambled[rule]]


@pytest.mark.parametrize(("pooled", "winner"), [("false", (0, 4, 1)), ("true", (0, 8, 2))])
def test_pooled_validation_counts_each_example_and_not_each_source(pooled, winner):
    # Step 4 has 90%, 90% and 100 of 1,000; step 8 has 10%, 10% and 900 of 1,000.
    records = {0: {"east/out": [90, 10, 0], "south/out": [90, 10, 0], "west/out": [100, 900, 0]}}

    def result(run):
        made_up = from_records(records)(run)
        made_up.sums["examples"][made_up.splits.index(("west", "out"))] = 1000
        return made_up

    assert choices(plan_of(f"[rule.training-domain]\npooled = {pooled}"), result) == [winner]
