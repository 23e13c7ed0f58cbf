import hashlib
import io
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dgbench as dg
from dgbench_plugins.datasets.sensors import wisdm_files, wisdm_records
from dgbench_plugins.datasets.sensors.wisdm import WISDM
from tests.helpers import assert_same_evaluations, finish, plan_of, trainer_of, write_sweep
from tests.stand_ins import wisdm_text, write_windows

RAW = Path("wisdm/WISDM_ar_v1.1_raw.txt")
ARCHIVE = Path("wisdm/WISDM_ar_latest.tar.gz")
# Each of the real file's quirks. x numbers the records that count.
QUIRKS = """\
33,Jogging,49105962326000,1,12.680544,0.5;
33,Jogging,49106062271000,2,-11.5,5.13,;
21,Walking,117003963904000,3,9.51,0;21,Walking,117003963905000,4,9.5,1e-1;
21,Walking,1867172313000,4.4,4.4,
21,Walking,1867222313000,5,1,2;

33,Jogging,0,6,0,0;
21,Walking,0,7,0,0;
33,Jogging,17,8,3,4;
"""
KEYS = {"datasets": ["WISDM"], "targets": None, "steps": 4, "data_dir": "."}


@pytest.fixture(autouse=True)
def _folder(_own_folder):
    Path("wisdm").mkdir()


def opened(text=None, **options):
    if text is not None:
        RAW.write_bytes(text.encode() if isinstance(text, str) else text)
    dataset = WISDM(WISDM.Options(**options), Path())
    dataset.prepare()
    return dataset


def archive_of(text, name="WISDM_ar_v1.1/WISDM_ar_v1.1_raw.txt"):
    packed, member = io.BytesIO(), tarfile.TarInfo(name)
    member.size = len(text)
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def test_the_raw_files_quirks_lose_only_the_record_without_z(dgbench):
    dataset = opened(QUIRKS, window=2, scaling="none")
    assert dataset.domains == ("user-21", "user-33")
    walking, jogging = (dataset.examples(user, 0) for user in dataset.domains)
    np.testing.assert_allclose(
        walking.x, [[[3, 4], [9.51, 9.5], [0, 0.1]], [[5, 7], [1, 0], [2, 0]]], rtol=1e-6
    )
    assert jogging.x[:, 0].tolist() == [[1, 2], [6, 8]]
    assert [dataset.classes[y] for y in (*walking.y, *jogging.y)] == 2 * ["Walking"] + 2 * [
        "Jogging"
    ]
    said = dgbench("data", "describe", "WISDM", "--data-dir", ".", "--set", "window=2").stdout
    assert "8 kept and 1 dropped (the first is on line 4: it is incomplete)" in said


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.rstrip(),
        lambda text: text.upper(),
        lambda text: text.replace(",", ", "),
        lambda text: text.replace(";2", "\n2").replace(";", ""),
    ],
)
def test_a_resaved_file_gives_the_same_data(resave):
    clean, resaved = (opened(text, window=2) for text in (QUIRKS, resave(QUIRKS)))
    assert resaved.fingerprint(0) == clean.fingerprint(0)
    assert "8 kept and 1 dropped" in resaved.table_notes[0]


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",Jogging,", ',"Jogging",'),
        lambda text: text.replace(".", ","),
        lambda text: text.translate(str.maketrans(",.", ";,", ";")),
        lambda text: "".join(f"{n},{line}" for n, line in enumerate(text.splitlines(True))),
    ],
)
def test_a_file_that_a_spreadsheet_changed_is_refused(edit):
    with pytest.raises(dg.InputError, match=r"the first is on line \d+.*Use the unedited raw file"):
        opened(edit(wisdm_text()))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (archive_of(wisdm_text())[:-900], "gz is cut short"),
        (b"<!DOCTYPE html>", "not a zip or tar archive"),
        (archive_of(QUIRKS, "readme.txt"), "contains no WISDM_ar_v1.1_raw.txt"),
        (archive_of("\n" * 100_001), "more than 100,000 bytes"),
    ],
    ids=["cut", "page", "other", "large"],
)
def test_a_bad_archive_is_refused_with_its_cause_and_kept(monkeypatch, content, cause):
    monkeypatch.setattr(wisdm_files, "MAX_BYTES", 100_000)
    ARCHIVE.write_bytes(content)
    with pytest.raises(dg.InputError, match=cause):
        opened()
    assert ARCHIVE.read_bytes() == content


@given(st.integers(1, 30), st.integers(1, 30), st.integers(30, 70))
def test_windows_start_at_each_stride_and_never_span_activities(window, stride, frames):
    text = "".join(
        f"{user},{name},0,{t},0,0;\n"
        for user in (1, 2)
        for t in range(frames)
        for name in ("Sitting", "Walking")
    )
    examples = opened(text, window=window, stride=stride, scaling="none").examples("user-2", 0)
    expected = [list(range(s, s + window)) for s in range(0, frames - window + 1, stride)]
    assert examples.x[:, 0].tolist() == 2 * expected
    assert examples.y.tolist() == [2] * len(expected) + [5] * len(expected)


def test_defaults_are_the_papers():
    RAW.write_text(wisdm_text(36, 60))
    [dataset] = (plan := plan_of(**KEYS | {"steps": None})).datasets
    spec = next(plan.runs()).spec
    assert spec.dataset.options == {
        "source": "raw",
        "window": 60,
        "stride": 60,
        "scaling": "sources",
    }
    assert (spec.steps, spec.hparams["lr"], spec.hparams["batch_size"]) == (30_000, 1e-4, 128)
    assert [(t.label, len(t.domains)) for t in dataset.targets[0]] == [("10/26", 26), ("26/10", 10)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<!DOCTYPE html>\n<title>404</title>", "2 records not of the form"),
        ("", "it is empty"),
        (QUIRKS[:-2], "cut short: it ends inside a record, on line 9"),
        (QUIRKS.replace("4;\n", "4.25;\n")[:-3], "cut short"),
        (archive_of(QUIRKS), "not UTF-8 text"),
        ("1600,A,252207666810782,-0.36,8.79,1.05;\n", "UCI's WISDM are different datasets"),
        (QUIRKS + "1679,LyingDown,1370520469556,0.29,-0.63,-0.22;\n", "WISDM v2.0"),
        (QUIRKS + "1,Walking,0,nan,0,0;\n1,Flying,0,0,0,0;\n", "it has 3 records not of the form"),
        ("1,Flying,0,0,0,0;\n", "line 1: 'Flying' is not one of the six activities"),
        (QUIRKS, "fewer than two users have windows of 60 frames"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_bad_file_is_refused_with_its_cause_and_kept(dgbench, content, cause):
    content = content.encode() if isinstance(content, str) else content
    RAW.write_bytes(content)
    assert cause in dgbench("data", "describe", "WISDM", "--data-dir", ".", exits=2).stderr
    assert RAW.read_bytes() == content


@given(st.integers(1, len(QUIRKS) - 2))
def test_wherever_a_file_is_cut_that_is_said(length):
    try:
        said = wisdm_records.parse(QUIRKS[:length]).summary()
    except dg.InputError as error:
        said = str(error)
    assert "cut short" in said or length < QUIRKS.index(";")


def test_the_archive_is_downloaded_checked_and_kept(server, monkeypatch):
    served = Path("served.tar.gz")
    served.write_bytes(archive_of(QUIRKS))
    monkeypatch.setattr(wisdm_files, "ARCHIVE_URL", f"{server}/{served}")
    with pytest.raises(dg.InputError, match=r"downloading it failed.*SHA256"):
        opened(window=2)
    checksum = hashlib.sha256(served.read_bytes()).hexdigest()
    monkeypatch.setattr(wisdm_files, "ARCHIVE_SHA256", checksum)
    downloaded = opened(window=2)
    served.unlink()
    assert opened(window=2).fingerprint(0) == downloaded.fingerprint(0)
    assert opened(QUIRKS, window=2).fingerprint(0) == downloaded.fingerprint(0)


@pytest.mark.parametrize(("scaling", "leaks"), [("sources", False), ("whole-file", True)])
def test_only_the_papers_scaling_lets_a_target_change_training(scaling, leaks):
    tables, results = f"[dataset.WISDM]\nscaling = '{scaling}'", []
    for outlier in (1, 500):
        RAW.write_text(f"4,Walking,0,{outlier},0,4;\n" + wisdm_text())
        result = finish(trainer_of(tables, **KEYS | {"targets": ["user-4"]}))
        results.append(result.by_split()["user-1", "out"]["loss"])
    assert np.array_equal(*results) != leaks
    assert ("targets included" in " ".join(opened(scaling=scaling).table_notes)) == leaks


def test_scaling_maps_the_training_windows_to_0_and_1():
    RAW.write_text(wisdm_text())
    batch = trainer_of(**KEYS | {"targets": ["user-4"]}).algorithm.draw()  # several epochs
    assert (batch.x.amin(dim=(0, 2)).tolist(), batch.x.amax(dim=(0, 2)).tolist()) == (
        [0] * 3,
        [1] * 3,
    )
    assert batch.x[:, 2, 0].equal(batch.domain / 2)


def test_an_axis_that_never_moves_gives_no_nan():
    scale = opened(wisdm_text()).fit_preprocessing(torch.ones(2, 3, 60))
    assert scale(torch.full((1, 3, 60), 3.0)).unique().tolist() == [2]


def test_users_are_drawn_per_trial_and_alike_for_every_algorithm():
    RAW.write_text(wisdm_text(12, 60))
    keys = KEYS | {"algorithms": ["ERM", "AFLAC"], "trials": 4}
    runs = list(plan_of("[dataset.WISDM]\ntarget_users = 5", **keys).runs())
    drawn = {(run.spec.trial, run.spec.held_out) for run in runs}
    assert len(drawn) == len({users for _, users in drawn}) == 4
    assert {len(users) for _, users in drawn} == {5}
    wider = plan_of("[dataset.WISDM]\ntarget_users = [2, 5]", **keys)
    assert {run.id for run in runs} < {run.id for run in wider.runs()}


@pytest.mark.parametrize(
    ("count", "keys", "cause"),
    [
        (4, {}, "asks for 4, but there are 4 users"),
        (0, {}, "target_users"),
        (2, {"select": "across-trials", "trials": 3}, "one trial's sources are another's targets"),
    ],
)
def test_an_impossible_or_unfair_draw_is_refused_at_planning(dgbench, count, keys, cause):
    RAW.write_text(wisdm_text())
    tables = f"[dataset.WISDM]\ntarget_users = {count}"
    sweep = write_sweep(tables, datasets=["WISDM"], targets=None, **keys)
    assert cause in dgbench("sweep", "plan", sweep, "--data-dir", ".", exits=2).stderr


def test_stored_windows_keep_their_users_and_activities_and_can_be_cut_shorter():
    write_windows("wisdm/windows.npz", users=3)
    whole = opened()
    assert (whole.options.source, whole.input_shape) == ("windows", (3, 128))
    assert [whole.classes[y] for y in whole.examples("user-1", 0).y] == ["Walking", "Downstairs"]
    assert opened(window=60).examples("user-2", 0).x[:, 0, 0].tolist() == [768, 828, 1152, 1212]
    with pytest.raises(dg.InputError, match="the stored windows have 128"):
        opened(window=200)


@pytest.mark.parametrize(
    ("replaced", "cause"),
    [
        ({"x": np.zeros((72, 128, 3))}, "windows × 3 × frames"),
        ({"y": np.full(72, 6)}, "y should index class_names"),
        ({"x": np.full((72, 3, 128), np.nan)}, "finite numbers"),
        ({"user": np.array([{}] * 72)}, "not an .npz file"),
    ],
)
def test_other_arrays_of_that_name_are_refused(replaced, cause):
    write_windows("wisdm/windows.npz", **replaced)
    with pytest.raises(dg.InputError, match=cause):
        opened()


@pytest.mark.shared
def test_the_real_windows_have_their_known_size_and_dependence(dgbench, shared_data):
    found = dgbench.json("data", "describe", "WISDM", "--data-dir", shared_data)
    assert len(found["domains"]) == 36
    assert sum(sum(each.values()) for each in found["domains"].values()) == 7292
    assert found["dependence"]["ratio"] == pytest.approx(0.96479, abs=5e-6)


def test_the_five_methods_learn_it_through_real_workers_and_share_a_table(dgbench, store):
    RAW.write_text(wisdm_text(frames=300, activities=["Sitting", "Walking"]))
    methods = ["ERM", "DAN", "CIDDG", "AFLAC-Abl", "AFLAC"]
    tables = "[dataset.WISDM]\ntarget_users = 1\nwindow = 30\n[hparams]\nlr = 1e-3\nbatch_size = 16"
    keys = {"algorithms": methods, "datasets": ["WISDM"], "targets": None, "steps": 120}
    sweep = write_sweep(tables + "\ngamma = 0.1", **keys, eval_every=20, probe=True, probe_steps=9)
    table = dgbench("sweep", "launch", sweep, "--data-dir", ".").stdout
    assert "2,400 kept and 0 dropped" in table
    lines = [line.split(",") for line in dgbench("table", "toy", "--format", "csv").stdout.split()]
    assert [line[1:3] for line in lines[1:]] == [["3/1", name] for name in methods]
    assert min(float(line[-1]) for line in lines[1:]) > 0.8  # chance is a half
    assert "Floor (class alone) |  33.3" in dgbench("table", "toy", "--probe").stdout
    here = finish(
        trainer_of(
            tables, **keys | {"algorithms": ["ERM"]}, eval_every=20, name="again", data_dir="."
        )
    )
    assert_same_evaluations(here, store.runs.result(next(store.sweeps.plan("toy").runs()).id))
