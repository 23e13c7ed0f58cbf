"""Whatever was edited, launched, merged or damaged, a row is right or it is marked."""

import contextlib
import math
import shutil
import tempfile
from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st

import dgbench as dg
from tests.plugin_code.project import DATASET, algorithm, launch, scores, sweep, write

PARTS = ("dataset", "class", "helper", "json")
PREPROCESSING = """
    def fit_preprocessing(self, x):
        return lambda batch: batch * {}
"""
LOADING = "helper = __import__('helper')\nSIGN = json.loads((HERE / 'sign.json').read_text())"

EVENTS = st.one_of(
    st.tuples(st.just("edit"), st.sampled_from(PARTS)),
    st.tuples(st.just("launch"), st.sampled_from([1, 2]), st.sampled_from([None, "ERM", "Mine"])),
    st.tuples(
        st.just("merge"),
        st.sampled_from(PARTS),
        st.sampled_from(["store", "pack"]),
        st.sampled_from(["ours", "theirs"]),
    ),
    st.tuples(
        st.just("damage"), st.integers(0, 3), st.sampled_from(["cut", "flip", "copy", "lose"])
    ),
)


def write_project(edited):
    sign = {part: -1 if part in edited else 1 for part in PARTS}
    write("data.py", DATASET + PREPROCESSING.format(int("dataset" not in edited)))
    write("mine.py", LOADING, algorithm(f"{sign['class']} * helper.SIGN * SIGN"))
    Path("helper.py").write_text(f"SIGN = {sign['helper']:+}")
    Path("sign.json").write_text(str(sign["json"]))


def right_scores(edited):
    if "dataset" in edited:
        return {"ERM": 0.5, "Mine": 0.5}
    return {"ERM": 1.0, "Mine": float(len(edited) % 2 == 0)}


def train(dgbench, trials, *flags):
    sweep(["ERM", "Mine"], ["data.py", "mine.py"], trials=trials)
    launch(dgbench, *flags)


def merge_a_colleagues(dgbench, edited, form, keep):
    with tempfile.TemporaryDirectory(dir="..") as theirs:
        with contextlib.chdir(theirs):
            write_project(edited)
            train(dgbench, 2)
            dgbench("store", "pack", "s", "--out", "s.zip")
        source = Path(theirs, "s.zip" if form == "pack" else "results/store")
        dgbench("store", "merge", source, "--keep", keep)


def damage(number, how):
    if not (files := sorted(Path("results/store/runs").rglob("*.jsonl"))):
        return
    file, content = (chosen := files[number % len(files)]), chosen.read_bytes()
    match how:
        case "cut":
            file.write_bytes(content[: len(content) // 2])
        case "flip":
            file.write_bytes(content.replace(b'"correct"', b'"correct" '))
        case "copy":
            file.write_bytes(files[(number + 1) % len(files)].read_bytes())
        case "lose":
            file.unlink()


@settings(max_examples=6)
@given(st.lists(EVENTS, min_size=4, max_size=7))
@example(
    [
        ("merge", "helper", "pack", "theirs"),
        ("launch", 2, None),
        ("edit", "helper"),
        ("launch", 2, "Mine"),
    ]
)
def test_each_row_equals_a_fresh_stores_or_is_marked(dgbench, events):
    Path(project := tempfile.mkdtemp(dir=".")).joinpath("mine").mkdir()
    with contextlib.chdir(Path(project, "mine")):
        write_project(edited := set())
        train(dgbench, 1)
        for event in events:
            match event:
                case "edit", part:
                    write_project(edited := edited ^ {part})
                case "launch", trials, rerun:
                    train(dgbench, trials, *(["--rerun", rerun] if rerun else []))
                case "merge", part, form, keep:
                    merge_a_colleagues(dgbench, edited ^ {part}, form, keep)
                    train(dgbench, 2)  # the name may have gone to their sweep
                case "damage", number, how:
                    damage(number, how)
            for line in dg.read_sweep("s").scores.to_dict("records"):
                is_marked = math.isnan(line["value"]) or line.get("outdated")
                assert is_marked or line["value"] == right_scores(edited)[line["algorithm"]]
                if event[0] == "launch" and event[2] == line["algorithm"]:
                    assert not is_marked
        train(dgbench, 1, "--store", "fresh")
        expected = {name: ([score], False) for name, score in right_scores(edited).items()}
        assert scores(dgbench, "--store", "fresh") == expected
    shutil.rmtree(project)
