"""The cross-validation rules, on hand-made records."""

import math

import numpy as np
import pytest

from dgbench.selection.criteria import load_criteria
from dgbench.selection.selector import select
from dgbench.store.results import Result
from tests.helpers import hierarchy_table, plan_of

RULES = ["training-cv", "hierarchy-cv1", "hierarchy-cv2", "leave-one-domain-out-cv"]
TWO_FOLDS = "".join(f"[rule.{rule}]\nfolds = 2\n" for rule in RULES[:3])

# East is exact, and half of it is in each group. South is 80% furry (the group of two classes),
# and west 20%. By candidate: R_z at east, C(furry), R_z at south and west, and R_z when left out.
RISKS = [
    # R = 0.1; CV I = 1.96; CV II = 1.96 + 0.2 · 0.2 = 2
    (0.0, 0.2, 1.0, 1.96, 1.0),
    # R = 0.6; CV I = 0.6; CV II = 0.5 + 0.8 · 1.0 = 1.3
    (0.1, 1.0, 0.5, 0.1, 1.0),
    # R = 0.4; CV I = 0.7; CV II = 0.7 + 0.8 · 0.2 = 0.86
    (0.3, 0.2, 0.7, 0.1, 1.0),
    # R = 3; but it does best on a domain that it never saw
    (3.0, 0.0, 3.0, 3.0, 0.2),
]


def split_sums(counts, group_risk, within=0.0, exact=False):
    counts = np.array([counts], dtype=float)
    group_loss, within_loss = group_risk * counts, np.array([within, 0]) * counts
    as_classes = np.array([[1, 0, 0], [0, 0, 1]]) * exact
    return {
        "examples": counts @ as_classes,
        "correct": counts @ as_classes,
        "loss": (group_loss + within_loss) @ as_classes,
        "group_examples": counts,
        "group_loss": group_loss,
        "within_group_loss": within_loss,
    }


def made_up(run, east_counts=((5, 5), (5, 5))):
    east, within, south, west, left_out = RISKS[run.candidate]
    splits = {("north", part): split_sums([5, 5], 0, exact=True) for part in ("in", "out")}
    if run.spec.fold:
        k = run.spec.fold[0]
        wobble = [-0.05, 0.05][k]  # the folds differ, and average to the figures above
        splits["east", "fold"] = split_sums(east_counts[k], east + wobble, within, exact=True)
        splits["south", "fold"] = split_sums([8, 2], south + wobble)
        splits["west", "fold"] = split_sums([2, 8], west + wobble)
    for domain in set(run.spec.held_out) - {"north"}:
        splits[domain, "in"] = split_sums([4, 4], left_out + (0.1 if domain == "west" else -0.1))
    sums = {
        name: np.array([each[name] for each in splits.values()]) for name in splits["north", "in"]
    }
    return Result(state="done", spec={}, provenance={}, steps=[12], splits=list(splits), sums=sums)


def chosen(rule, result_of=made_up, tables=TWO_FOLDS):
    plan = plan_of(hierarchy_table() + tables, rules=RULES, candidates=4)
    [row] = select(plan, load_criteria(plan, [rule]), result_of)
    [selection] = row.selections["north"]
    return selection.candidate, -selection.score


@pytest.mark.parametrize(
    ("rule", "winner", "risk"),
    [
        ("training-cv", 0, 0.1),
        ("hierarchy-cv1", 1, 0.6),
        ("hierarchy-cv2", 2, 0.86),
        ("leave-one-domain-out-cv", 3, 0.2),
    ],
)
def test_each_rule_picks_the_known_winner(rule, winner, risk):
    assert chosen(rule) == (winner, pytest.approx(risk))


def test_a_group_that_a_fold_lacks_takes_its_correction_from_the_other_folds():
    result = chosen("hierarchy-cv2", lambda run: made_up(run, [(0, 5), (5, 5)]))
    assert result == (2, pytest.approx(0.86))


def test_a_group_that_the_exact_sources_lack_gets_no_correction():
    result = chosen("hierarchy-cv2", lambda run: made_up(run, [(0, 5), (0, 5)]))
    assert result == (1, pytest.approx(0.5))


@pytest.mark.parametrize(("rule", "spoilt"), [("hierarchy-cv2", 2), ("leave-one-domain-out-cv", 3)])
def test_a_candidate_with_a_diverged_extra_run_does_not_compete(rule, spoilt):
    def result_of(run):
        result = made_up(run)
        if run.candidate != spoilt or not (run.spec.fold == (1, 2) or "west" in run.spec.held_out):
            return result
        sums = {name: values[:, :0] for name, values in result.sums.items()}
        return Result(
            state="diverged", spec={}, provenance={}, steps=[], splits=result.splits, sums=sums
        )

    candidate, risk = chosen(rule, result_of)
    assert candidate != spoilt
    assert math.isfinite(risk)


def test_training_cv_can_select_by_the_sweeps_metric():
    # Every answer is right in these records, so the tie goes to the last candidate.
    tables = TWO_FOLDS.replace("folds = 2", "folds = 2\nby = 'select_metric'", 1)
    assert chosen("training-cv", tables=tables) == (3, -1)
