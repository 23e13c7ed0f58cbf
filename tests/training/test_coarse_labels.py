"""Coarse domains in a run: their sums, and the wall around their exact labels."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dgbench as dg
from dgbench.hierarchy.run_labels import group_sums
from dgbench.selection.criteria import load_criteria
from dgbench.selection.selector import select
from dgbench.training.evaluation.sums import class_sums
from dgbench.training.run_builder import RunBuilder
from tests.helpers import (
    TOYS,
    assert_same_evaluations,
    finish,
    hierarchy_table,
    interrupted_at,
    plan_of,
    trainer_of,
)

METHODS = ["HierarchyIRM", "CoarseFineTune", "CoarseFeatures"]
RULES = [
    "training-domain",
    "training-cv",
    "hierarchy-cv1",
    "hierarchy-cv2",
    "leave-one-domain-out-cv",
]
RELABELLED = """
import numpy as np
import dgbench as dg
from tests import toys

class Relabelled(toys.Blobs):
    class Options(toys.Blobs.Options):
        seed: int = 0
        where: list[str] = ["south", "west"]

    def examples(self, domain, trial):
        given = super().examples(domain, trial)
        if domain not in self.options.where:
            return given
        cat_or_dog = np.random.default_rng(self.options.seed).integers(2, size=len(given.y))
        return dg.Examples(given.x, np.where(given.y < 2, cat_or_dog, 2))
"""


def named_sums(logits, labels, group_of, exact=True):
    hierarchy = dg.Hierarchy(group_of=tuple(group_of), coarse_domains=())
    return group_sums(torch.as_tensor(logits), np.array(labels), hierarchy, exact, class_sums)


@given(st.lists(st.integers(0, 3), min_size=2, max_size=9), st.integers(1, 40), st.integers(0, 999))
def test_risk_is_group_risk_plus_the_weighted_risk_within_groups(typed, rows, seed):
    random = np.random.default_rng(seed)
    group_of = np.unique(typed, return_inverse=True)[1]
    logits, y = 5 * random.normal(size=(rows, len(typed))), random.integers(len(typed), size=rows)
    p = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    p_class = p[np.arange(rows), y]
    p_group = np.array([p[i, group_of == group_of[y[i]]].sum() for i in range(rows)])

    sums = named_sums(logits, y, group_of.tolist())
    present = sums["group_examples"] > 0
    share = sums["group_examples"][present] / rows
    within = sums["within_group_loss"][present] / sums["group_examples"][present]
    group_risk = sums["group_loss"].sum() / rows
    assert group_risk == pytest.approx(-np.log(p_group).mean(), abs=1e-9)
    assert -np.log(p_class).mean() - group_risk == pytest.approx(share @ within, abs=1e-9)
    assert not sums["within_group_loss"][np.bincount(group_of) == 1].any()


def test_a_group_is_predicted_by_its_summed_probability():
    # The likeliest class is alone in its group, at 0.4 against 0.3 + 0.3.
    sums = named_sums(np.log([[0.4, 0.3, 0.3]]), [1], [0, 1, 1], exact=False)
    assert sums["group_correct"].tolist() == [0, 1]
    assert sums["group_loss"] == pytest.approx([0, -math.log(0.6)])
    assert sums["within_group_loss"].tolist() == [0, 0]


def outcome(sampler, **options):
    """Every evaluation of a sweep, and every rule's choice."""
    Path("relabelled.py").write_text(RELABELLED)
    tables = [
        hierarchy_table(),
        "[dataset.Blobs]\nkind = 'Relabelled'",
        *(f"{key} = {value}" for key, value in options.items()),
        "[hparams]\nirm_lambda = [0.1, 100]\nirm_penalty_anneal_iters = 1",
        "[backbone_options]\nwidth = 4",
        *(f"[rule.{rule}]\nfolds = 2" for rule in RULES[1:4]),
    ]
    plan = plan_of(
        "\n".join(tables),
        algorithms=["ERM", *METHODS],
        rules=RULES,
        plugins=["relabelled.py"],
        sampler=sampler,
        stratify=True,
        steps=4,
        eval_every=2,
    )
    builder = RunBuilder(plan, torch.device("cpu"))
    results = {run.id: finish(builder.trainer(run)) for run in plan.runs()}
    rows = select(plan, load_criteria(plan), lambda run: results[run.id])
    chosen = [row.selections["north"][0] for row in rows]
    return list(results.values()), [(s.run.spec.hparams, s.step, s.score, s.value) for s in chosen]


@pytest.mark.parametrize("sampler", ["class-balanced", "full"])
def test_the_hidden_labels_change_no_evaluation_and_no_choice(sampler):
    (first, first_choices), (second, second_choices) = (outcome(sampler, seed=s) for s in (0, 1))
    for one, other in zip(first, second, strict=True):
        assert_same_evaluations(one, other)
        assert one.log == other.log
    assert first_choices == second_choices


def test_the_same_change_in_an_exact_domain_is_noticed():
    first, second = (outcome("full", seed=seed, where=["east"])[1] for seed in (0, 1))
    assert first != second


def test_an_ordinary_algorithm_gets_the_exact_sources_alone():
    data = trainer_of(hierarchy_table()).run_data
    batch = data.draw("main")
    assert (data.task.domains, batch.sizes, batch.coarse) == (("east",), (8,), None)


def test_a_hierarchy_method_gets_the_same_exact_rows_and_the_groups_of_the_others():
    tables = hierarchy_table(rest="coarse = ['west']")
    plain, aware = (
        trainer_of(tables, algorithms=[name], sampler="full").run_data.draw("main")
        for name in ("ERM", "HierarchyIRM")
    )
    assert torch.equal(plain.x, aware.x)
    assert (aware.sizes, aware.coarse.sizes) == ((36, 40), (64,))
    assert set(aware.coarse.group.tolist()) == {0, 1}
    assert not hasattr(aware.coarse, "y")


def test_no_class_of_a_coarse_domain_is_stored():
    result = finish(trainer_of(hierarchy_table()))
    west = list(result.splits).index(("west", "out"))
    assert result.sums["group_examples"][west].sum(axis=-1).tolist() == [16] * 3
    for name in ("examples", "correct", "predicted", "loss", "within_group_loss"):
        assert not result.sums[name][west].any()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("step", [5, 9])
def test_a_resumed_run_is_identical(method, step):
    tables = hierarchy_table() + "[hparams]\nirm_penalty_anneal_iters = 7" * (method == METHODS[0])
    keys = {"tables": tables, "algorithms": [method], "plugins": [str(TOYS)]}
    assert_same_evaluations(finish(trainer_of(**keys)), finish(interrupted_at(step, **keys)))
