"""Hierarchies at planning: the runs that they give, and what is refused."""

from pathlib import Path

import pytest

from dgbench import InputError
from tests.helpers import hierarchy_table, plan_of

CV_RULES = ["training-cv", "hierarchy-cv1", "hierarchy-cv2", "leave-one-domain-out-cv"]
OWN = """
import numpy as np
import dgbench as dg

class Own(dg.Dataset):
    domains, classes, input_shape, backbone = ("a", "b", "c"), ("x", "y", "z"), (1,), "mlp"
    class_groups, coarse_domains = {"late": ["y", "z"], "early": ["x"]}, ["b"]

    def examples(self, domain, trial):
        if domain == "b":
            return dg.Examples(np.zeros((10, 1)), np.repeat([0, 1], [7, 3]), coarse=True)
        return dg.Examples(np.zeros((9, 1)), np.arange(9) % 3)
"""


def ids(*arguments, **keys):
    return [run.id for run in plan_of(*arguments, **keys).runs()]


@pytest.mark.parametrize(
    ("tables", "keys", "cause"),
    [
        (hierarchy_table("{ a = ['cat'], b = ['dog'] }"), {}, "needs a group, and none has eel"),
        (
            hierarchy_table("{ a = ['cat', 'dog'], b = ['Dog', 'eel'] }"),
            {},
            "dog is in two groups: a and b",
        ),
        (hierarchy_table("{ a = ['cat', 'dog', 'eel'] }"), {}, "a single group"),
        (hierarchy_table("{ a = ['cat', 'dog', 'eel'], b = [] }"), {}, "b should be a list of one"),
        (hierarchy_table("{ a = ['cat', 'dgo'], b = ['eel'] }"), {}, "dgo"),
        (hierarchy_table(rest="exact = []"), {}, "no exact domain"),
        (hierarchy_table(rest="exact = ['north']"), {}, "holding out north leaves no exact domain"),
        (hierarchy_table(rest=""), {}, "either `coarse` or `exact`"),
        (hierarchy_table(rest="coarse = ['sooth']"), {}, "sooth"),
        ("[hierarchy.Blobs]\ncoarse = ['west']", {}, "groups.* is required"),
        ("[hierarchy]\ncoarse = ['west']", {}, r"belongs under \[hierarchy.Blobs\]"),
        ("", {"algorithms": ["HierarchyIRM"]}, "HierarchyIRM needs a label hierarchy"),
        ("", {"algorithms": ["CoarseFeatures"]}, "CoarseFeatures needs a label hierarchy"),
        *(("", {"rules": [rule]}, f"{rule} needs a label hierarchy") for rule in CV_RULES[1:]),
        (
            hierarchy_table(rest="coarse = ['north']"),
            {"algorithms": ["HierarchyIRM"]},
            "needs a coarse source",
        ),
        (hierarchy_table(rest="coarse = ['west']"), {"rules": CV_RULES[3:]}, "two coarse sources"),
        (hierarchy_table(), {"probe": True}, "has only one with the target north"),
        (hierarchy_table(), {"rules": ["leave-one-domain-out"]}, "two exactly labelled sources"),
        (
            hierarchy_table() + "[dataset.mine]\nkind = 'Blobs'",
            {"datasets": ["mine"]},
            r"use the dataset's label: \[hierarchy.mine\]",
        ),
        (hierarchy_table(), {"algorithms": ["Picky"]}, "3 exactly labelled sources"),
        (
            "[rule.training-cv]\nfolds = 37",
            {"rules": ["training-cv"]},
            "37 folds, but east has only 36 training examples",
        ),
    ],
)
def test_it_is_refused_with_the_cause(tables, keys, cause):
    with pytest.raises(InputError, match=cause):
        plan_of(tables, **keys)


def test_as_many_folds_as_examples_are_allowed():
    assert len(ids("[rule.training-cv]\nfolds = 36", rules=["training-cv"])) == 1 + 36


def test_the_rules_share_their_runs():
    runs = list(plan_of(hierarchy_table(), rules=CV_RULES).runs())
    assert [(run.spec.held_out, run.spec.fold) for run in runs] == [
        (("north",), None),
        *((("north",), (k, 5)) for k in range(5)),
        (("north", "south"), None),
        (("north", "west"), None),
    ]
    assert set(runs[1].extra_for) == set(CV_RULES[:3])


def test_an_id_follows_the_labels_that_are_seen_and_not_how_they_were_typed():
    retyped = "{ B = ['EEL'], A = ['dog', 'Cat'] }"
    assert ids(hierarchy_table()) == ids(hierarchy_table(retyped, "exact = 'East'"))
    others = [
        hierarchy_table(),
        hierarchy_table("{ a = ['cat'], b = ['dog', 'eel'] }"),
        hierarchy_table(rest="coarse = ['west']"),
        "",
    ]
    assert len({ids(tables)[0] for tables in others}) == 4


def test_a_target_keeps_its_exact_labels():
    # The same two domains are held out, once for scoring and once for a rule.
    keys = {"targets": ["south", "west"], "rules": ["leave-one-domain-out-cv"]}
    plan = plan_of(hierarchy_table(rest="exact = ['east']"), **keys)
    both = [run for run in plan.runs() if run.spec.held_out == ("south", "west")]
    assert {run.spec.hierarchy.coarse_domains for run in both} == {
        ("north", "west"),
        ("north", "south"),
    }


def test_a_changing_number_of_exact_sources_is_told(store, dgbench):
    # The targets are north and east in trial 0, and east and south in trial 1.
    tables, warnings = hierarchy_table(rest="coarse = 'south'").replace("Blobs", "Drawn"), []
    plan = plan_of(tables, datasets=["Drawn"], targets=None, trials=2, warn=warnings.append)
    assert warnings == ["Drawn, target drawn: the drawn targets leave from 1 to 2 exact sources"]
    store.create()
    store.sweeps.save(plan)
    table = dgbench("table", "toy").stdout
    assert "Exactly labelled sources: 1 to 2." in table
    assert "a penalty that compares domains does nothing" in table


def test_a_dataset_may_give_groups_alone(dgbench):
    Path("own.py").write_text(OWN)
    keys = {"datasets": ["Own"], "plugins": ["own.py"]}
    [dataset] = plan_of(**keys, targets=None).datasets
    assert [target.label for target in dataset.targets[0]] == ["a", "c"]
    with pytest.raises(InputError, match="b has coarse labels only"):
        plan_of(**keys, targets=["b"])
    described = dgbench.json("data", "describe", "Own", "--plugin", "own.py")
    assert described["coarse_domains"] == {"b": {"late": 7, "early": 3}}
    assert list(described["domains"]) == described["dependence"]["sources"] == ["a", "c"]
    text = dgbench("data", "describe", "Own", "--plugin", "own.py").stdout
    assert "Groups: late (y, z); early (x)" in text
