"""Runs with different settings never compete, and their labels say how they differ."""

import pytest

from tests.importing.sweeps import run, scores

FIRST, SECOND = {"0_in": 0.1}, {"0_in": 0.2, "1_out": 0.9}


@pytest.mark.parametrize(
    ("keys", "label"),
    [
        ({"hparams": '{"lr": 0.5}'}, "ERM (lr=0.5)"),
        ({"hparams": '{"layers": [1, 2]}'}, "ERM (layers=[1, 2])"),
        ({"resolved": {"class_balanced": True}}, "ERM (class_balanced=true)"),
        ({"resolved": {"lars": False}}, "ERM (also has=lars)"),
        ({"task": "domain_adaptation"}, "ERM (--task=domain_adaptation)"),
        ({"smoothing": 0.1}, "ERM (--smoothing=0.1)"),
    ],
)
def test_a_methods_settings_make_rows(bring_in, keys, label):
    run(FIRST)
    run(SECOND, **keys)
    bring_in()
    assert scores(by="algorithm") == {"ERM": 0.1, label: 0.2}


@pytest.mark.parametrize(
    ("keys", "first", "second"),
    [
        ({"holdout_fraction": 0.1}, "holdout_fraction=0.2", "holdout_fraction=0.1"),
        ({"uda_holdout_fraction": 0.1}, "uda_holdout_fraction=0.0", "uda_holdout_fraction=0.1"),
        ({"steps": 301, "at": (0, 100, 200, 300)}, "steps=201", "steps=301"),
        ({"at": (0, 100, 200, 300)}, "steps=201", "steps=301"),
        ({"at": (0, 50, 100, 150, 200)}, "checkpoint_freq=100", "checkpoint_freq=50"),
        (
            {"resolved": {"resnet18": True, "resnet50_augmix": True, "freeze_bn": False}},
            "backbone=ResNet-50 with frozen batch norm",
            "backbone=AugMix ResNet-50 with unfrozen batch norm",
        ),
        (
            {"hparams": '{"resnet18": true}'},
            "backbone=ResNet-50 with frozen batch norm",
            "backbone=ResNet-18 with frozen batch norm",
        ),
    ],
)
def test_the_protocols_settings_make_tables(bring_in, keys, first, second):
    run(FIRST, dataset="PACS", domains=4)
    run(SECOND, dataset="PACS", domains=4, candidate=1, **keys)
    bring_in()
    assert scores(by="dataset") == {f"PACS ({first})": 0.1, f"PACS ({second})": 0.2}


def test_other_spellings_of_the_same_settings_are_merged(bring_in):
    run(FIRST, hparams='{"a": 1, "b": 2.0}', resolved={"class_balanced": False}, gpu=0)
    overrides = '{"b":2,"a":1,"class_balanced":false,"freeze_bn":true}'
    run(SECOND, candidate=1, hparams=overrides, steps=201, checkpoint_freq=100, gpu=1)
    bring_in("--ignore", "gpu")
    assert scores(by="algorithm") == {"ERM": 0.2}


@pytest.mark.parametrize("later_trial", [0, 1])
def test_a_constant_that_was_edited_in_the_code_makes_rows(bring_in, store, later_trial):
    for candidate in range(3):
        run(candidate=candidate, resolved={"width": 8})
        run(candidate=candidate, resolved={"width": 16}, trial=later_trial)
    bring_in()
    [dataset] = store.sweeps.plan("old").datasets
    assert [a.label for a in dataset.algorithms] == ["ERM (width=16)", "ERM (width=8)"]


def test_a_pair_with_other_hyperparameters_does_not_validate_a_candidate(bring_in):
    for candidate in (0, 1):
        run(FIRST, candidate=candidate)
        run(held_out=(0, 1), candidate=candidate)
    run(held_out=(0, 2))
    run(held_out=(0, 2), candidate=1, resolved={"lr": 0.5})
    bring_in()
    assert scores(by="algorithm")["ERM"] == 0.1
    assert scores("leave-one-domain-out", by="algorithm") == {"ERM": None, "ERM (lr=0.5)": None}


def test_warm_ups_and_transductive_methods_are_marked(bring_in, store):
    run(algorithm="ARM")
    for candidate, warmup in enumerate([200, 201]):
        run(algorithm="IRM", candidate=candidate, resolved={"irm_penalty_anneal_iters": warmup})
    bring_in()
    [dataset] = store.sweeps.plan("old").datasets
    assert [(a.transductive, a.inside_warmup) for a in dataset.algorithms] == [(1, 0), (0, 1)]
