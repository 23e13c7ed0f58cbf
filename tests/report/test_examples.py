"""Confusion matrices, and a report's examples. Both come from kept predictions."""

import io
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import confusion_matrix

import dgbench as dg
from dgbench.api.offline import without_downloads
from dgbench.planning.datasets import open_dataset
from dgbench.report.plots import charts
from dgbench.store.kept import NewFiles
from dgbench.store.predictions import Predictions, SplitPredictions, pack_names
from dgbench.training.data.naming import example_names
from dgbench.workflow import pictures
from dgbench_plugins.datasets.files import downloads
from tests.helpers import made_up_result, plan_of, train_into
from tests.own_files import image_tree, sweep_keys, visits
from tests.report.made_up import variants
from tests.report.test_report import contents, report

#: The positions that each algorithm gets wrong. It answers the next class, more surely the later.
WRONG = {"ERM": [0, 1, 2, 3], "Good": [3, 5], "Bad": [0, 1, 2, 3, 4, 5]}


def fill(store, tables="", wrong=WRONG, keeps=lambda run: True, odd=None, **keys):
    """Made-up predictions for the dataset's real examples. "in" is a target's first eight."""
    plan = plan_of(tables + "\n" + variants(wrong), algorithms=list(wrong), **keys)
    store.create()
    store.sweeps.save(plan)
    [planned] = plan.datasets
    cls = plan.registry().load("dataset", planned.components[0].name)
    dataset, n = open_dataset(cls, cls.Options(**planned.options), None), len(planned.classes)
    examples = {domain: dataset.examples(domain, 0) for domain in planned.domains}
    own = {d: e.x if isinstance(e.x, dg.Images) else e.names for d, e in examples.items()}
    for run in plan.runs():
        mistakes, splits = wrong[run.algorithm.label], {}
        result = made_up_result(run, {f"{run.spec.held_out[0]}/in": [90 - len(mistakes)]}, [12])
        for domain, part in result.splits:
            rows = np.arange(8)[::-1] if part == "in" else np.array([8])
            labels = examples[domain].y[rows].astype(np.int64)
            answers = (labels + np.isin(rows, mistakes)) % n
            logits = np.eye(n, dtype=np.float32)[answers] * (1 + rows[:, None])
            logits[rows == odd] = np.nan
            splits[domain, part] = SplitPredictions(logits[None], rows, labels)
        kept = Predictions([12], splits, pack_names(example_names(own)))
        with store.claims.acquire(run.id) as claim:
            claim.finish(result, NewFiles(predictions=kept if keeps(run) else None))
    return plan


def cells(text, after):
    """The body of the first markdown table after these words."""
    grid = re.search(r"(^\|.*\n)+", text[text.index(after) :], re.MULTILINE)[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in grid.splitlines()[2:]]


@pytest.mark.parametrize("scored", ["split", "whole"])
def test_the_matrix_is_that_of_the_models_and_examples_behind_the_scores(store, dgbench, scored):
    targets = ["north", ["east", "west"]]
    train_into(store, plan_of(targets=targets, candidates=2, score_target=scored))
    sweep, parts = dg.read_sweep("toy"), []
    for chosen in sweep.selections.itertuples():
        frame = sweep.predictions(chosen.run, step=chosen.step)
        frame = frame[frame["domain"].isin(chosen.target.split("+"))]
        parts.append(frame if scored == "whole" else frame[frame["split"] == "in"])
    every = pd.concat(parts)
    expected = confusion_matrix(every["label"], every["prediction"], labels=["cat", "dog", "eel"])
    np.testing.assert_array_equal(sweep.confusion(), expected)
    text = dgbench("table", "toy", "--show", "confusion", "--format", "csv").stdout
    lines = pd.read_csv(io.StringIO(text))
    right = lines.query("label == prediction").groupby("target")["count"].sum()
    accuracy = right / lines.groupby("target")["count"].sum()
    assert dict(accuracy) == pytest.approx(dict(sweep.scores.set_index("target")["value"]))


def test_the_table_and_plot_show_shares_and_a_missing_answer(store, dgbench):
    fill(store, trials=2, odd=7, keeps=lambda run: run.algorithm.label != "Bad")
    text = dgbench("table", "toy", "--show", "confusion").stdout
    # The classes go cat, dog, eel, cat, ...: Good misses a cat and an eel, and a dog has no answer.
    assert cells(text, "Blobs, Good") == [
        ["cat", "**66.7**", "33.3", "0.0", "0.0", "6"],
        ["dog", "0.0", "**66.7**", "0.0", "33.3", "6"],
        ["eel", "50.0", "0.0", "**50.0**", "0.0", "4"],
    ]
    assert "No confusion matrix on Blobs for Bad: the runs kept no predictions" in text
    sweep = dg.read_sweep("toy")
    [axes] = sweep.plot("confusion", algorithm="Good").axes
    assert [each.get_text() for each in axes.texts] == ["67", "33", "67", "33", "50", "50"]
    assert sweep.confusion(algorithm="Good", trials=1).loc["dog", "no answer"] == 1
    with pytest.raises(dg.InputError, match="algorithm: choose one of ERM, Good, Bad"):
        sweep.confusion()
    refused = dgbench("plot", "toy", "--kind", "confusion", "--algorithm", "Bad", exits=2)
    assert "kept no predictions" in refused.stderr


def test_with_many_classes_the_table_lists_the_most_frequent_mistakes(store, dgbench, monkeypatch):
    monkeypatch.setattr("dgbench.report.tables.confusion_table.MOST_CLASSES", 2)
    fill(store, wrong={"ERM": [0, 1, 2, 3, 5]})
    text = dgbench("table", "toy", "--show", "confusion").stdout
    assert cells(text, "mistakes") == [["cat", "dog", "2", "66.7"], ["eel", "cat", "2", "100.0"]]


def test_the_report_sets_the_best_row_against_the_baseline_in_both_directions(store, dgbench):
    fill(store, targets=["north", "east"], trials=2)
    text = report(dgbench, "--plot", "none")
    assert cells(text, "Where Good and ERM differ") == [
        ["north", "6", "6", "2", "2"],
        ["east", "6", "6", "2", "2"],
        ["All", "12", "12", "4", "4"],
    ]
    assert [row[1:] for row in cells(text, "clearest") if row[1] == "north"] == [
        ["north", "2", "eel", "**eel**", "cat"],
        ["north", "1", "dog", "**dog**", "eel"],
        ["north", "0", "cat", "**cat**", "dog"],
        ["north", "5", "eel", "cat", "**eel**"],
    ]
    counts = report(dgbench, "--plot", "none", "--examples", "counts")
    assert ("Both wrong" in counts, "clearest" in counts) == (True, False)
    assert "--examples counts" in counts
    assert "ERM differ" not in report(dgbench, "--plot", "none", "--examples", "none")


def test_a_declared_pair_takes_the_place_of_the_best_row(store, dgbench):
    fill(store, compare=[["Bad", "Good"]], trials=3)
    text = report(dgbench, "--plot", "none")
    assert re.findall("Where .*", text) == ["Where Bad and Good differ"]
    assert cells(text, "Where") == [["north", "6", "0", "12", "6"]]


def test_a_later_sweeps_declared_pair_is_shown_by_its_own_rows(store, dgbench):
    fill(store, trials=3)
    other = {"Good": [7], "ERM": WRONG["ERM"]}  # in this order, Good has another batch size
    keys = {"name": "two", "trials": 3, "compare": [["Good", "ERM"]]}
    fill(store, wrong=other, **keys)
    dgbench("report", "toy", "two", "--out", "out", "--plot", "none")
    text = Path("out/report.md").read_text(encoding="utf-8").replace("\\", "")
    assert re.findall("Where .*", text) == ["Where Good (two) and ERM differ"]
    assert cells(text, "Where") == [["north", "9", "12", "3", "0"]]


@pytest.mark.parametrize(
    ("lacking", "cause"),
    [
        ("never kept", "the runs kept no predictions"),
        ("damaged", "some of the kept predictions are missing or damaged"),
        ("result", "some target and trial have no selected model"),
    ],
)
def test_without_all_predictions_there_is_a_note_and_no_part(store, dgbench, lacking, cause):
    def is_hit(run):
        return (run.algorithm.label, run.spec.trial) == ("ERM", 1)

    plan = fill(store, trials=2, keeps=lambda run: lacking != "never kept" or not is_hit(run))
    [run] = filter(is_hit, plan.runs())
    for file in store.root.rglob(f"{run.id}.predictions.*") if lacking == "damaged" else ():
        file.write_bytes(file.read_bytes()[:-1] + b"?")
    if lacking == "result":
        store.runs.path(run.id, "done").unlink()
    text = report(dgbench, "--plot", "none")
    assert f"There are no examples of where Good and ERM differ: for ERM, {cause}" in text
    assert "Both wrong" not in text
    assert str(Path.cwd()) not in text
    with pytest.raises(dg.InputError, match=cause):
        dg.read_sweep("toy").confusion(algorithm="ERM")


def test_a_users_table_gives_its_rows_numbers_and_none_of_their_values(store, dgbench):
    visits().to_csv("visits.csv", index=False)
    fill(store, **sweep_keys(targets=["Oslo"]))
    rows = cells(report(dgbench, "--plot", "none", "--examples", "all"), "clearest")
    assert rows == cells(report(dgbench, "--plot", "none"), "clearest")
    assert [row[2] for row in rows] == ["8", "5", "2", "17"]  # Oslo has every third line from 2
    lines = Path("visits.csv").read_text().splitlines()
    assert all(lines[int(row[2]) - 1].endswith(f",{row[3]}") for row in rows)


def test_a_users_pictures_and_file_names_are_shown_only_if_asked(store, dgbench, monkeypatch):
    photos = {"kind": "image-folder", "path": str(image_tree().absolute()), "size": 16}
    fill(store, **sweep_keys(photos, targets=["day"], backbone="mlp"))
    shown, read = [], pictures._picture
    monkeypatch.setattr(pictures, "_picture", lambda one: shown.append(read(one)) or shown[-1])
    flags = ["--plot", "none", "--examples", "all"]
    text = report(dgbench, *flags)
    files = [row[2] for row in cells(text, "clearest")]
    assert files == ["day/blue/2.png", "day/blue/1.png", "day/blue/0.png", "day/red/0.png"]
    for file, pixels in zip(files, shown, strict=True):
        np.testing.assert_array_equal(pixels, Image.open(Path("photos", file)))
    assert "](plots/mine-training-domain-examples.png)" in text
    assert not any(str(Path.cwd()).encode() in each for each in contents("out").values())

    monkeypatch.setattr(charts, "KINDS", ())  # to be quick, without giving --plot
    text = report(dgbench)
    assert [row[2] for row in cells(text, "clearest")] == ["2", "1", "0", "5"]
    assert not any(b"blue/2" in each for each in contents("out").values())
    assert not list(Path("out").rglob("*examples*"))

    shutil.copy("photos/day/red/0.png", "photos/day/blue/00.png")
    assert "since the data have changed" in report(dgbench, *flags)
    shutil.rmtree("photos")
    text = report(dgbench, *flags)
    assert ("could not be opened" in text, "day/blue/2.png" in text) == (True, True)
    assert str(Path.cwd()) not in text


def test_a_benchmarks_pictures_and_matrices_come_unasked_and_are_small(store, dgbench, monkeypatch):
    fill(store, datasets=["MNISTR"], targets=["M0"], rules=["oracle", "training-domain"])
    assert ".png" not in report(dgbench, "--plot", "none")
    monkeypatch.setattr(charts, "KINDS", ["confusion"])
    report(dgbench)
    sizes = {file.name: file.stat().st_size for file in Path("out/plots").iterdir()}
    assert sorted(sizes) == [f"mnistr-training-domain-{x}.png" for x in ("confusion", "examples")]
    assert sum(sizes.values()) < 100_000


def test_arrays_become_pictures_whatever_their_range():
    grey = pictures._picture(np.array([[[[-1, 3], [np.nan, 0]]]], np.float32))
    assert grey[..., 2].tolist() == [[0, 255], [0, 64]]
    assert pictures._picture(np.eye(2).reshape(1, 2, 1, 2)).tolist() == [[[255, 0, 0], [0, 255, 0]]]
    assert not pictures._picture(np.ones((1, 3, 2, 2))).any()


def test_a_report_downloads_nothing(server):
    Path("digits").write_text("0123")
    source = downloads.Source("digits", f"{server}/digits", None)
    with without_downloads(), pytest.raises(dg.InputError, match="has not been downloaded"):
        downloads.download(source, Path("data"))
    assert downloads.download(source, Path("data")).read_text() == "0123"
