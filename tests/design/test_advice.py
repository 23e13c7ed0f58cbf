"""What `sweep plan` says of a design, from pilots whose scores are chosen."""

import dataclasses
import itertools
import math
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, stats

import dgbench as dg
from dgbench.design.cost import Budget
from dgbench.significance.looks import at_looks
from dgbench.store.runs import Runs
from dgbench.workflow import design
from tests.helpers import TOYS, made_up_result, plan_of, write_sweep
from tests.report.made_up import variants
from tests.report.test_breakdowns import fill_with
from tests.significance.test_draws import RIGGED

ROWS = variants(["ERM", "Mine", "Other", "Third"])
KEYS = {
    "algorithms": ["ERM", "Mine"],
    "compare": [["Mine", "ERM"]],
    "datasets": ["Fixed"],
    "targets": ["a", "b"],
    "plugins": [str(RIGGED)],
    "trials": 3,
}
#: In each trial, a row is this many times 1, 2 and 3 points above ERM: its standard deviation.
SPREAD = {"ERM": 0, "Mine": 2, "Other": 1, "Third": 5}


def spread(run):
    return 50 + SPREAD[run.algorithm.label] * (run.spec.trial + 1)


def pilot(store, score=spread, validation=lambda run: 50, **keys):
    """Each run takes 10 seconds, or 30 if it is Mine. A score of None is a missing run."""

    def result(run):
        if (value := score(run)) is None:
            return None
        correct = {f"{domain}/out": [validation(run)] for domain in run.dataset.domains}
        made_up = made_up_result(run, correct | {f"{run.spec.held_out[0]}/in": [value]}, [2])
        seconds = 30 if run.algorithm.label == "Mine" else 10
        return dataclasses.replace(made_up, provenance={**made_up.provenance, "seconds": seconds})

    return fill_with(store, plan_of(ROWS, **KEYS | keys), result)


@pytest.fixture
def advice(dgbench):
    def of(*flags, exits=0, **keys):
        write_sweep(ROWS, "big", **KEYS | {"trials": 6} | keys)
        done = dgbench("sweep", "plan", "big.toml", *flags, exits=exits)
        return done.stderr if exits else done.stdout.partition(" new.\n")[2].strip()

    return of


def designs(store, budget=None, **keys):
    file = write_sweep(ROWS, "big", **KEYS | {"trials": 6} | keys)
    runs = dg.plan_sweep(
        file, pilot="toy", budget=budget, store=store.root, progress=lambda _: None
    )
    return {each["candidates"]: each for each in runs.attrs["designs"]}


def by_t_test(deviation, trials, correction=1):
    """In points, for the standard deviation of a pilot of 3, whose median is √ln 2 of the truth."""
    critical = stats.t.isf(0.025 / correction, trials - 1)
    shift = optimize.brentq(lambda x: stats.nct.sf(critical, trials - 1, x) - 0.8, 0, 20)
    return shift * deviation / math.sqrt(math.log(2) * trials)


def test_a_sweeps_first_trials_are_its_pilot(store, advice):
    pilot(store)
    about = by_t_test(2, 6)
    low, high = (about * math.sqrt(math.log(2) / -math.log(p)) for p in (0.05, 0.95))
    assert advice().splitlines() == [
        "Pilot: this sweep's finished runs, 3 trials × 1 candidate of ERM, Mine.",
        "As planned, 6 trials × 1 candidate take 24 runs, about 8 min for one worker.",
        "The difference in accuracy that it would detect, 80% of the time:",
        f"  Mine against ERM: about {about:.1f} points ({low:.1f} to {high:.1f}, as the pilot has "
        "3 trials).",
        re.search(r'  With draws = "per-target": as little as 2\.\d points\.', advice())[0],
    ]


def test_rows_that_are_not_declared_pay_for_every_pair(store, advice):
    pilot(store, algorithms=list(SPREAD))
    text = advice(algorithms=list(SPREAD), compare=None)
    assert f"against ERM, not declared: about {by_t_test(2, 6, 3 / 0.8):.1f} points" in text
    assert f"declared, with `compare`: about {by_t_test(2, 6):.1f} points" in text
    assert 'With `compare` and draws = "per-target"' in text


def test_each_comparison_has_its_own_noise_and_they_share_the_error_rate(store, advice):
    pilot(store, algorithms=list(SPREAD))
    pairs = list(map(list, itertools.combinations(SPREAD, 2)))
    keys = {"algorithms": list(SPREAD), "compare": pairs, "draws": "per-target"}
    text = advice("--pilot", "toy", **keys)
    # Six comparisons have no strata. Independent targets still halve the variance of the mean.
    unbiased = math.sqrt(4 / stats.chi2.median(4) * math.log(2) / 2)
    for first, second in pairs:
        detected = by_t_test(abs(SPREAD[first] - SPREAD[second]) * unbiased, 6, 6)
        assert f"{first} against {second}: about {detected:.1f}" in text


def test_a_pilot_with_shared_draws_predicts_strata_and_looks(store):
    noise = {"a": 1, "b": 2}
    pilot(store, lambda run: noise[run.spec.held_out[0]] * spread(run) / 2)
    gain = 100 * designs(store, draws="per-target", trials=8, looks=[4])[1]["detects"]
    freedom = 2 * (1 + 4) ** 2 / (1 + 16)
    true = np.array([1, 2]) * math.sqrt(freedom / stats.chi2.median(freedom))
    sweeps = np.random.default_rng(0).normal(size=(1000, 8, 2)) * true + gain
    found = [at_looks(each, 0 * each, [4, 8], 1).is_real for each in sweeps]
    assert np.mean(found) == pytest.approx(0.8, abs=0.035)


def test_targets_that_share_a_trials_examples_are_no_strata(store, advice):
    keys = {"datasets": ["Blobs"], "targets": ["north", "east"], "plugins": [str(TOYS)]}
    pilot(store, **keys)
    assert "per-target" not in advice(**keys)
    found = designs(store, draws="per-target", **keys)
    assert 100 * found[1]["detects"] == pytest.approx(by_t_test(2, 6))


def test_other_rows_and_targets_stand_in_for_those_that_the_pilot_lacks(store, advice):
    pilot(store, algorithms=["ERM", "Other", "Third"], compare=None, steps=4)
    text = advice("--pilot", "toy", targets=["a", "b", "c"])
    assert f"Mine against ERM: about {by_t_test((1 + 5) / 2, 6):.1f} points" in text
    assert "other differences from ERM stand in" in text
    assert "stand in for c (Fixed)" in text
    assert "it differs in steps." in text
    assert "36 runs, about 180 s" in text  # of half the pilot's steps


def test_a_rule_whose_runs_the_pilot_lacks_is_replaced_and_still_paid_for(store, advice):
    pilot(store)
    text = advice("--pilot", "toy", rules=["leave-one-domain-out"])
    assert "it differs in rule." in text
    assert f"take {6 * 2 * (2 + 3)} runs" in text  # each target, and each pair of domains
    assert f"about {by_t_test(2, 6):.1f} points" in text


def test_a_baseline_alone_is_a_pilot(store, advice):
    pilot(store, lambda run: 50 + run.spec.trial, algorithms=["ERM"], compare=None)
    text = advice()
    assert f"about {by_t_test(math.sqrt(2), 6):.1f} points" in text
    assert "The noise of ERM alone stands in" in text


def searched(store, lead=0, scores=(50, 52, 40, 56), **keys):
    """Validation prefers the candidates in the order 3, 1, 0, 2."""

    def score(run):
        return spread(run) - 50 + scores[run.candidate] + lead * (run.algorithm.label == "Mine")

    pilot(store, score, lambda run: [60, 70, 50, 80][run.candidate], candidates=4, **keys)


@pytest.mark.parametrize("keys", [{}, {"draws": "per-target", "select": "across-trials"}])
def test_smaller_searches_are_replayed_with_the_defaults_among_them(store, keys):
    searched(store, **keys)
    found = designs(store, candidates=4, select=keys.get("select"))
    assert {k: each["trials"] for k, each in found.items()} == {4: 6, 3: 8, 2: 12, 1: 24}
    assert {(each["runs"], round(each["seconds"])) for each in found.values()} == {(96, 1920)}
    # Beside candidate 0, one other gives 52, 50 or 56, and two give 52, 56 or 56.
    lost = {k: 100 * each["score_lost"] for k, each in found.items()}
    assert lost == pytest.approx({4: 0, 3: 4 / 3, 2: 10 / 3, 1: 6})
    assert 100 * found[2]["detects"] == pytest.approx(by_t_test(2, 12))
    assert [k for k, each in found.items() if each["suggested"]] == [4]


def test_a_search_that_gains_nothing_gives_way_to_trials(store, advice):
    searched(store, scores=[50] * 4)
    text = advice(candidates=4, looks=[3])
    assert text.endswith("Suggestion: trials = 12, candidates = 2, looks = [6].")


def test_the_advice_is_blind_to_which_row_is_ahead(store, advice):
    searched(store, lead=20)
    ahead = advice(candidates=4)
    for _, path in list(store.runs.files()):
        path.unlink()
    searched(store, lead=-20)
    assert "Suggestion" in ahead
    assert advice(candidates=4) == ahead


def test_nothing_is_claimed_beyond_the_pilots_candidates(store, advice):
    searched(store)
    text = advice(candidates=10)
    assert "3 trials × 4 candidates of" in text
    assert re.search(r"\n +6 +10 +240 .* unknown\n", text)
    assert text.endswith("This assumes that more than 4 candidates gain nothing.")


def test_a_budget_of_time_buys_trials(store):
    searched(store)
    found = designs(store, "20 min", candidates=4)  # a trial of one candidate takes 80 s
    assert {k: each["trials"] for k, each in found.items()} == {4: 3, 3: 5, 2: 7, 1: 15}


@pytest.mark.parametrize(
    ("typed", "budget"),
    [(500, (500,)), ("2,000 Runs", (2000,)), (" 1.5H", (5400, True)), ("2 days", (172800, True))],
)
def test_budgets_are_read_as_people_type_them(typed, budget):
    assert Budget.parse(typed) == Budget(*budget)


def test_unfinished_and_damaged_trials_are_left_out(store, advice):
    def score(run):
        return None if (run.spec.trial, run.algorithm.label) == (0, "Mine") else spread(run)

    *_, last = pilot(store, score, trials=5).runs()
    store.runs.path(last.id, "done").write_text("{")
    assert f"about {by_t_test(2, 6):.1f} points" in advice()


def test_rows_that_never_differ_give_no_figure(store, advice):
    pilot(store, lambda run: 50 + run.spec.trial + 0.1 * (run.algorithm.label == "Mine"))
    assert advice().endswith("unknown, as the pilot's differences are the same in every trial.")


def test_a_merged_sweep_is_a_pilot(dgbench, store, advice):
    pilot(store)
    dgbench("store", "pack", "toy", "--out", "toy.zip")
    Path("toy.toml").unlink()
    dgbench("store", "merge", "toy.zip", "--store", "other")
    text = advice("--pilot", "toy", "--store", "other", steps=4)
    assert f"about {by_t_test(2, 6):.1f} points" in text
    assert "Mine against ERM" in dgbench("sweep", "plan", "toy", "--store", "other").stdout


def test_without_a_pilot_only_a_declared_sweep_is_told_how_to_get_one(advice):
    assert advice(compare=None) == ""
    [line] = advice(looks=[4]).splitlines()
    assert "launch it with --set trials=3 --set 'looks=[]'" in line


def test_json_has_the_runs_alone(dgbench, store):
    pilot(store)
    plain, asked = (
        dgbench("sweep", "plan", "toy", "--format", "json", *flags)
        for flags in ([], ["--budget", "100"])
    )
    assert plain.stdout == asked.stdout
    assert "Pilot" not in plain.stderr
    assert "Suggestion: trials = 25, candidates = 1." in asked.stderr


def test_advice_that_was_not_asked_for_reads_few_results(store, advice, monkeypatch):
    pilot(store, algorithms=list(SPREAD), trials=8)
    monkeypatch.setattr(design, "_MOST_RUNS_UNASKED", 16)
    decoded, result = [], Runs.result

    def counted(runs, run_id, sums):
        decoded.append(bool(sums))
        return result(runs, run_id, sums)

    monkeypatch.setattr(Runs, "result", counted)
    keys = {"algorithms": list(SPREAD), "trials": 8}
    assert "4 trials × 1 candidate of ERM, Mine." in advice(**keys)
    assert sum(decoded) == 16
    assert "8 trials × 1 candidate of ERM, Mine, Other, Third." in advice("--pilot", "toy", **keys)


@pytest.mark.parametrize(
    ("flags", "keys", "cause"),
    [
        (["--pilot", "tyo"], {}, "--pilot: unknown sweep 'tyo'. Did you mean 'toy'?"),
        (["--pilot", "toy"], {"targets": ["c"]}, "toy has none of this sweep's targets"),
        (["--pilot", "short"], {}, "no row of short has all its scores in 2 trials"),
        (["--pilot", "toy"], {"algorithms": ["ERM"], "compare": None}, "big has one row"),
        (["--budget", "100"], {"steps": 3}, "--budget: it needs a pilot"),
        (["--budget", "11"], {}, "too small: 3 trials of one candidate take 12 runs"),
        (["--budget", "1,5h"], {}, "neither a number of runs"),
        (["--budget", "-4"], {}, "neither a number of runs"),
    ],
)
def test_bad_input_is_refused(store, advice, flags, keys, cause):
    pilot(store)
    pilot(store, name="short", trials=1, steps=5)
    assert cause in advice(*flags, exits=2, **keys)
