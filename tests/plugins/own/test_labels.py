"""Labels that are numbers to predict, merged classes, and marks of missing values by column."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dgbench as dg
from tests.helpers import plan_of, train_into
from tests.own_files import VISITS, image_tree, opened, sweep_keys, visits
from tests.plugins.own.reading import in_memory, kinds

HEART = {"healthy": [0], "ill": [1, 2, 3, 4]}


def labelled(*labels, **options):
    """The first half of the labels is at site a, and the second at b."""
    rows = [f"{'ab'[2 * i // len(labels)]};{i};{label}" for i, label in enumerate(labels)]
    Path("visits.csv").write_text("\n".join(["site;v;diagnosis", *rows]), encoding="utf-8")
    return opened(**options)


def labels_of(dataset):
    return np.concatenate([dataset.examples(d, 0).y for d in dataset.domains]).tolist()


def test_a_numeric_label_keeps_every_digit_and_the_files_number_format():
    dataset = labelled("1.234.567,891", "-0,1", "(2)", "7 €", task="regression")
    assert labels_of(dataset) == [1234567.891, -0.1, -2, 7]
    assert (dataset.task, dataset.classes) == ("regression", ("diagnosis",))
    assert (dataset.stratify, dataset.score_histograms) == (False, False)


def test_a_regression_is_the_same_in_every_format():
    frame, options = visits(), {"label": "cost", "task": "regression"}
    frame.to_csv("visits.csv", index=False)
    frame.to_csv("v.txt.gz", sep=";", decimal=",")
    frame.to_parquet("v.parquet")
    units = frame.to_csv(index=False).replace("\n", "\n,years,mmHg,EUR,,\n", 1)
    Path("units.csv").write_text(units, encoding="utf-8")
    clean = opened(**options)
    assert clean.examples("Oslo", 0).y.tolist() == frame.query("site == 'Oslo'").cost.tolist()
    for path in ("v.txt.gz", "v.parquet", "units.csv"):
        assert opened(path=path, **options).fingerprint(0) == clean.fingerprint(0)


def test_rows_without_a_number_are_left_out_on_request():
    marks = {"Diagnosis": [-999, "n.d."]}
    labels = "1.5", "NA", "2", "-999.0", "3", "n.d.", "", "4"
    dataset = labelled(*labels, task="regression", missing=marks, unlabelled="drop")
    assert labels_of(dataset) == [1.5, 2, 3, 4]
    assert "4 rows" in dataset.table_notes[0]
    assert "marked-labels" not in kinds(dataset)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ("1 2 >5 4", {}, "the label is '>5' on line 4, and regression needs a number"),
        ("1 2 >5 4", {"unlabelled": "drop"}, "the label is '>5' on line 4"),
        ("1 2 inf 4", {}, "the label is infinite on line 4"),
        ("1 NA 3 4", {"unlabelled": "keep"}, "the label is 'NA' on line 3.*\"drop\"$"),
        ("1 0 3 4", {"missing": [0]}, r"'0' on line 3.*missing = \{ COLUMN = \[0\] \}"),
        ("1,234 2 3 4", {}, "diagnosis is 1,234 on line 2.*decimal ="),
        ("1% 2 3 4", {}, "only some numbers of diagnosis have a percent sign"),
        ("7 7 7 7.0", {}, "the label is 7 in every example"),
        ("1 2 3 4", {"positive": 1}, "`positive` needs classes"),
        ("1 2 3 4", {"classes": HEART}, "`classes` needs classes"),
        ("1 2 3 4", {"hierarchy": {"groups": {}}}, "`hierarchy` needs classes"),
        ("1 2 3 4", {"group": "diagnosis"}, "is the label, and can be nothing else"),
    ],
)
def test_a_label_that_cannot_be_regressed_on(labels, options, message):
    with pytest.raises(dg.InputError, match=message):
        labelled(*labels.split(), task="regression", **options)


def test_a_label_too_fine_for_its_size_is_refused_at_planning():
    labelled(1000000, 1000001, 1000002, 1000003, task="regression")
    with pytest.raises(dg.InputError, match="Subtract a constant from it, such as 1000000"):
        plan_of(**sweep_keys(VISITS | {"task": "regression"}))


def test_a_count_is_not_taken_for_classes_in_silence():
    counts = np.random.default_rng(0).geometric(0.05, 400)
    finding = kinds(undeclared := labelled(*counts))["numeric-label"]
    assert finding.serious
    assert 'task = "regression"' in finding.text
    declared = opened(task="classification")
    assert "numeric-label" not in kinds(declared)
    assert declared.fingerprint(0) == undeclared.fingerprint(0)
    assert "numeric-label" not in kinds(labelled(*np.arange(400) % 50))
    with pytest.raises(dg.InputError, match=r'looks like a measurement.*task = "regression"'):
        labelled(*counts + 0.5)
    assert len(opened(task="classification").classes) == len(set(counts))


def test_arrays_may_hold_numbers_to_predict():
    y = np.array([0.1, 2.5, -3, 1e-9])
    np.savez("a.npz", x=np.eye(4), y=y[:, None], domain=list("bbaa"))
    assert labels_of(opened("arrays", path="a.npz", task="regression")) == [-3, 1e-9, 0.1, 2.5]
    with pytest.raises(dg.InputError, match='task = "regression"'):
        opened("arrays", path="a.npz")
    np.savez("a.npz", x=np.eye(4), y=[1, 2, np.nan, 3], domain=list("bbaa"))
    with pytest.raises(dg.InputError, match=r"y\[2\] is nan"):
        opened("arrays", path="a.npz", task="regression")


def test_classes_merge_labels_in_the_order_given():
    merged = labelled(0, 1, "2.0", 0, 4, 0, classes=HEART)
    assert (merged.classes, labels_of(merged)) == (("healthy", "ill"), [0, 1, 1, 0, 1, 0])
    assert opened(classes=dict(reversed(HEART.items()))).classes == ("ill", "healthy")
    assert labels_of(opened(classes=HEART, positive="healthy")) == [1, 0, 0, 1, 0, 1]
    edited = labelled("healthy", "ill", "ill", "healthy", "ill", "healthy")
    assert edited.fingerprint(0) == merged.fingerprint(0)


def test_classes_say_which_spellings_are_one_and_which_are_no_gap():
    classes = {"no": ["NA", False], "yes": ["<30", "Late"]}
    dataset = labelled("NA", "late", "FALSE", "Late", "<30", "NA", classes=classes)
    assert labels_of(dataset) == [0, 1, 0, 1, 1, 0]


def test_classes_merge_folders_too():
    (image_tree() / "day/red").rename("photos/day/crimson")
    classes = {"warm": ["red", "crimson"], "cold": ["blue"]}
    dataset = opened("image-folder", path="photos", classes=classes)
    assert dataset.examples("day", 0).y.tolist() == [1] * 5 + [0] * 5


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ({"a": [0], "b": [1]}, "does not list these labels: '2', '3'"),
        ({"a": [0, 1], "b": [1.0, 2, 3]}, "classes: '1' is in both a and b"),
        ({"a": [0, 1], "b": [2, 3], "c": [4]}, "no example is of the class c"),
        ({"a": [0, 1, 2, 3]}, "classes: needs two classes or more"),
        ({"a": [], "b": [0, 1, 2, 3]}, "classes: cannot be empty"),
    ],
)
def test_wrong_classes_are_explained(classes, message):
    with pytest.raises(dg.InputError, match=message):
        labelled(0, 1, 2, 3, classes=classes)


@pytest.mark.parametrize("pair", ["0 1", "-1 +1", "1.0 2.0", "0.5 1", "FALSE TRUE", "1 x", "a b"])
def test_labels_of_a_csv_have_the_type_that_pandas_gives_them(pair):
    dataset = labelled(*pair.split() * 2)
    expected = pd.read_csv("visits.csv", sep=";").diagnosis[:2].tolist()
    assert repr(list(dataset.exported_labels or dataset.classes)) == repr(expected)


@pytest.mark.parametrize("dtype", [None, object, "category"])
@pytest.mark.parametrize("pair", [[0, 1], [0.0, 1.0], [False, True], ["0", "1"]])
def test_labels_of_a_data_frame_keep_their_type(pair, dtype):
    label = pd.Series(pair * 2, dtype=dtype)
    dataset = in_memory(pd.DataFrame({"site": list("aabb"), "v": range(4), "diagnosis": label}))
    assert repr(list(dataset.exported_labels or dataset.classes)) == repr(pair)


def test_labels_that_are_one_number_stay_text():
    assert labelled("007", 7, "007", 7).exported_labels is None


def test_marks_apply_to_their_own_column():
    rows = ["a,0,0,0,x", "a,1,-9,1,0", "b,0,n.d.,-9,x", "b,1,0.0,0,y", "-9,1,5,5,y"]
    Path("visits.csv").write_text("\n".join(["site,diagnosis,chol,pain,ward", *rows]))
    marks = {"Chol": [0, "n.d."], "ward": 0.0, "site": [-9], "*": [-9]}
    dataset = opened(missing=marks, unlabelled="drop")
    assert labels_of(dataset) == [0, 1, 0, 1]
    np.testing.assert_array_equal(dataset.x[:, :2].T, [[np.nan] * 4, [0, 1, np.nan, 0]])
    assert "ward 25%" in kinds(dataset)["missing-values"].text
    with pytest.raises(dg.InputError, match="in `missing`: unknown column 'chl'"):
        opened(missing={"chl": [0]})


def test_a_mark_for_all_columns_drops_no_label_in_silence():
    with pytest.raises(dg.InputError, match=r"the label is '0'.*missing = \{ COLUMN = \[0\] \}"):
        labelled(0, 1, 2, 0, 1, 2, missing=[0])
    finding = kinds(opened(missing=[0], unlabelled="drop"))["marked-labels"]
    assert finding.serious
    assert "2 rows labelled 0" in finding.text


def test_an_exported_model_keeps_the_marks_and_the_labels_type(dgbench, store):
    frame = visits().assign(diagnosis=lambda f: (f.diagnosis == "ill") * (1 + f.age % 4))
    frame.fillna(0).to_csv("visits.csv", index=False)
    options = "classes = { 0 = [0], 1 = [1, 2, 3, 4] }\nmissing = { blood_pressure = [0] }"
    train_into(store, plan_of(**sweep_keys(VISITS, options, algorithms=["Linear"], steps=None)))
    dgbench("export", "toy", "--target", "Oslo", "--out", "m.safetensors")
    model = dg.load_model("m.safetensors")
    marked, empty = model.predict(frame.fillna(0)), model.predict(frame)
    np.testing.assert_array_equal(marked.p_1, empty.p_1)
    assert (marked.prediction == (frame.diagnosis > 0)).mean() > 0.7
