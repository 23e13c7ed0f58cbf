"""Imported sweeps give the numbers that DomainBed's three rules give."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dgbench as dg
from tests.importing.sweeps import records, run, scores, write

RULES = ["training-domain", "leave-one-domain-out", "oracle"]


@pytest.mark.shared
def test_the_real_sweep_has_domainbeds_own_means(bring_in, shared_data):
    assert "Imported 40 runs" in bring_in(sweep=shared_data / "domainbed-sweep").stdout
    means = 100 * dg.read_sweep("old").scores.groupby(["rule", "target"])["value"].mean()
    assert means["training-domain"].round(1).to_dict() == {"C": 98, "L": 64.2, "S": 74.1, "V": 77.1}
    assert [round(means[rule].mean(), 1) for rule in RULES] == [78.3, 77.1, 77.8]


def test_a_tie_goes_to_the_highest_seed_and_its_earliest_step(bring_in):
    run({"1_out": [0.9, 0.9, 0.1], "0_in": [0.11, 0.12, 0.13]}, candidate=9)
    run({"1_out": [0.1, 0.9, 0.9], "0_in": [0.21, 0.22, 0.23]}, candidate=10)
    run({"1_out": [0.8, 0.8, 0.8], "0_in": [0.31, 0.32, 0.33]}, candidate=11)
    bring_in()
    assert scores() == {"env0": 0.22}
    assert scores("oracle") == {"env0": 0.33}
    [chosen] = dg.read_sweep("old", rules=RULES[0]).selections.to_dict("records")
    assert (chosen["hparams.hparams_seed"], chosen["step"]) == (10, 101)


def test_rounding_error_decides_a_tie_as_it_does_in_domainbed(bring_in):
    assert 0.1 + 0.2 + 0.3 > 0.3 + 0.2 + 0.1
    run({"1_out": 0.1, "2_out": 0.2, "3_out": 0.3, "0_in": 0.7}, domains=4)
    run({"1_out": 0.3, "2_out": 0.2, "3_out": 0.1, "0_in": 0.8}, domains=4, candidate=1)
    bring_in()
    assert scores() == {"env0": 0.7}


def test_the_oracle_sees_last_checkpoints_alone(bring_in):
    run({"0_out": [1.0, 1.0, 0.6], "0_in": [0.11, 0.12, 0.13]}, candidate=1)
    run({"0_out": [0.0, 0.0, 0.7], "0_in": [0.21, 0.22, 0.23]})
    bring_in()
    assert scores("oracle") == {"env0": 0.23}


def test_leave_one_out_skips_a_step_that_one_pair_lost(bring_in):
    run({"0_in": [0.11, 0.12, 0.13]})
    lines = records({"1_in": [0.2, 1.0, 0.4], "1_out": [1, 0, 0]}, held_out=(1, 0))
    write([lines[0], "damaged\n", lines[2]])
    run({"2_in": [0.6, 1.0, 0.5]}, held_out=(0, 2))
    bring_in()
    assert scores(RULES[1]) == {"env0": 0.13}  # 0.45 against 0.4


def reference(runs, domains, target, rule):
    """`runs` is by candidate and held-out domains, then by split, with a value for each step."""
    sources, best = [d for d in range(domains) if d != target], None
    for candidate in sorted({candidate for candidate, _ in runs}):
        main, own = runs[candidate, (target,)], None
        for step in [2] if rule == "oracle" else range(3):
            if rule == "oracle":
                score = main[f"{target}_out"][step]
            elif rule == "training-domain":
                score = np.mean([main[f"{d}_out"][step] for d in sources])
            else:
                pairs = {d: runs[candidate, tuple(sorted([d, target]))] for d in sources}
                score = np.sum([pairs[d][f"{d}_in"][step] for d in sources]) / len(sources)
            if own is None or score > own[0]:
                own = score, main[f"{target}_in"][step]
        if best is None or own[0] >= best[0]:
            best = own
    return best[1]


@settings(max_examples=25)
@given(
    domains=st.sampled_from([3, 4, 10]),  # from 8 sources on, NumPy adds in another order
    candidates=st.sets(st.integers(0, 30), min_size=2, max_size=3),
    seed=st.integers(0, 1000),
)
def test_the_rules_agree_with_a_plain_reference(bring_in, domains, candidates, seed):
    shutil.rmtree("sweep", ignore_errors=True)
    shutil.rmtree(Path("results"), ignore_errors=True)
    random, runs = np.random.default_rng(seed), {}
    target = int(random.integers(domains))
    # Permutations of the same values tie but for rounding error.
    values = np.resize([0.1, 0.2, 0.3, 0.7], domains - 1)
    sources = [d for d in range(domains) if d != target]
    for candidate in candidates:
        outs, ins = (np.array([random.permutation(values) for _ in range(3)]).T for _ in range(2))
        main = {f"{d}_out": outs[i].tolist() for i, d in enumerate(sources)}
        main[f"{target}_in"] = random.random(3).tolist()
        main[f"{target}_out"] = random.choice([0.1, 0.2], 3).tolist()
        runs[candidate, (target,)] = main
        for i, d in enumerate(sources):
            runs[candidate, tuple(sorted([d, target]))] = {f"{d}_in": ins[i].tolist()}
    for (candidate, held_out), accuracies in runs.items():
        run(accuracies, held_out, candidate, domains=domains)
    bring_in()
    found = dg.read_sweep("old").scores.set_index("rule")["value"].to_dict()
    assert found == {rule: reference(runs, domains, target, rule) for rule in RULES}


@pytest.mark.parametrize(
    "flags",
    [
        ["--metric", "f1"],
        ["--metric", "balanced-accuracy"],
        ["--metric", "worst-group"],
        ["--metric", "auroc"],
        ["--per-class"],
        ["--rule", "training-cv"],
    ],
)
def test_what_needs_counts_is_refused(bring_in, dgbench, flags):
    run()
    bring_in()
    assert "accuracy alone" in dgbench("table", "old", *flags, exits=2).stderr


def test_the_probe_and_a_rule_without_its_runs_are_refused(bring_in, dgbench):
    run()
    bring_in()
    assert "DomainBed" in dgbench("table", "old", "--probe", exits=2).stderr
    assert "pair of domains" in dgbench("table", "old", "--rule", RULES[1], exits=2).stderr


def test_a_new_rule_applies_unless_it_pools_splits(bring_in):
    Path("mine.py").write_text(
        "import dgbench as dg\n"
        "class First(dg.SelectionRule):\n"
        "    def scores(self, c): return {1: c.score(c.main.sums['env1', 'out'])[0]}\n"
        "class Pooled(dg.SelectionRule):\n"
        "    def scores(self, c): return {1: c.score(c.main.pooled(c.sources, 'out'))[0]}\n"
    )
    run({"0_in": [0.11, 0.12, 0.13], "1_out": [0.1, 0.2, 0.3]})
    bring_in()
    assert list(dg.read_sweep("old", rules="First", plugins=["mine.py"]).scores["value"]) == [0.11]
    with pytest.raises(dg.InputError, match="cannot be pooled"):
        _ = dg.read_sweep("old", rules="Pooled", plugins=["mine.py"]).scores


def test_known_datasets_name_their_domains_if_their_number_fits(bring_in):
    for dataset, held_out in itertools.product(["ColoredMNIST", "PACS"], [(0,), (2,)]):
        run(dataset=dataset, held_out=held_out, algorithm="No plugin_has 100% of this")
    bring_in()
    assert list(scores()) == ["+90%", "-90%", "env0", "env2"]
