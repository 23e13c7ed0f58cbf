"""Tables, image folders and arrays in a sweep."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import dgbench as dg
from dgbench.training.data.units import UnitSplit
from dgbench_plugins.datasets.own.encoder import Encoder
from tests.helpers import finish, plan_of, trainer_of, write_sweep
from tests.own_files import VISITS, image_tree, opened, sweep_keys, visits

NAN = float("nan")
PHOTOS = {"kind": "image-folder", "path": "photos", "size": 16}
ARRAYS = {"kind": "arrays", "path": "a.npz"}


def test_the_encoder_by_hand():
    training = torch.tensor([[1, 7, 5], [3, 7, 2], [NAN, 7, 2], [2, 7, 5], [2, 7, 9]])
    encoder = Encoder.fit(training, [False, False, True])
    spread = 0.5**0.5  # of 1, 3, 2, 2
    expected = [[2 / spread, 0, 0, 0, 1], [0, 0, 1, 0, 0]]
    torch.testing.assert_close(
        encoder(torch.tensor([[4, 8, 2], [NAN, 7, 9]])), torch.tensor(expected)
    )


def test_nothing_of_the_target_or_of_validation_is_fitted():
    def first_batch(frame):
        frame.to_csv("visits.csv", index=False)
        data = trainer_of(**sweep_keys(targets=["NA"])).run_data
        return data.draw("main").x, data

    before, data = first_batch(frame := visits())
    numbers = data.inputs(np.concatenate(list(data.training.values())))[:, [0, 2]]
    torch.testing.assert_close(numbers.mean(0), torch.zeros(2), atol=1e-5, rtol=0)
    frame.loc[frame.site == "NA", ["age", "cost", "smoker"]] = [999, NAN, "pipe"]
    assert first_batch(frame)[0].equal(before)


def test_no_patient_is_on_both_sides():
    visits().assign(patient=[f"p{i // 4}" for i in range(240)]).to_csv("visits.csv", index=False)
    warnings, keys = [], sweep_keys(VISITS | {"group": "patient"}, targets=["Oslo"])
    plan_of(**keys, warn=warnings.append)
    assert "Groups that occur in several domains: 60." in warnings[0]
    data = trainer_of(**keys).run_data
    patient = np.concatenate([np.arange(start, 240, 3) // 4 for start in (1, 0, 2)])
    trained = {*patient[np.concatenate(list(data.training.values()))]}
    validated = {*patient[np.concatenate([data.evaluated[d, "out"] for d in data.training])]}
    assert (len(trained), len(validated), trained & validated) == (48, 12, set())


@given(st.lists(st.integers(1, 9), min_size=12, max_size=30), st.integers(0, 9))
def test_units_stay_whole_in_splits_and_folds(sizes, trial):
    units = np.repeat(np.arange(len(sizes)), sizes)
    split = UnitSplit(units, {"a": slice(0, len(units))}, trial)
    inside, out = split.split("a")
    assert sorted([*inside, *out]) == list(range(len(units)))
    assert abs(len(out) - len(units) // 5) <= max(sizes)
    if len(set(units[inside])) >= 3:
        parts = [out, *(split.split_fold("a", (k, 3))[1] for k in range(3))]
        assert sum(len(set(units[part])) for part in parts) == len(sizes)


def test_describe_finds_what_would_mislead(dgbench):
    frame = visits().assign(
        visit=np.arange(240) + 1000,
        note=[f"seen by {i}th" for i in range(240)],
        drug=lambda f: np.where(f.diagnosis == "ill", "given", ""),
        altitude=lambda f: f.site.map({"Oslo": 20.5, "NA": 90, "Zürich": 400}),
    )
    frame.to_csv("visits.csv", index=False)
    found = dgbench.json("data", "describe", write_sweep(**sweep_keys()))["findings"]
    assert found["id-columns"].startswith("These columns look like ids, or free text: note, visit.")
    assert "label: drug (100%)." in found["gives-away-label"]
    assert "domain: altitude (100%)." in found["gives-away-domain"]
    assert f"blood pressure {100 * 35 / 240:.3g}%" in found["missing-values"]
    assert "duplicates" not in found
    frame = visits().query("site != 'Oslo' or diagnosis == 'healthy'")
    pd.concat([frame, frame.query("site == 'NA'")[:3].assign(site="Zürich")]).to_csv("visits.csv")
    found = dgbench.json("data", "describe", "mine", "--sweep", "toy.toml")["findings"]
    assert found.keys() == {
        "absent-classes",
        "single-class-domains",
        "duplicates",
        "missing-values",
        "categories",
    }
    assert "Oslo (ill)" in found["absent-classes"]
    assert "NA and Zürich (3)" in found["duplicates"]
    assert "NA and Zürich (3)" in plan_of(**sweep_keys()).datasets[0].table_notes[0]
    assert "! Identical inputs" in dgbench("data", "describe", "toy.toml").stdout


def test_a_change_of_format_keeps_the_runs_and_an_edit_does_not():
    visits().to_csv("visits.csv", index=False)
    visits().to_csv("v.txt", sep="~", decimal=",")
    other = VISITS | {"path": "v.txt", "delimiter": "~"}
    ids = [[run.id for run in plan_of(**sweep_keys(each)).runs()] for each in (VISITS, other)]
    assert ids[0] == ids[1]
    assert next(plan_of(**sweep_keys(VISITS | {"drop": ["age"]})).runs()).id not in ids[0]


def test_an_image_folder_has_one_class_map_and_passes_over_clutter():
    root = image_tree()
    for file in (root / "day/blue").iterdir():
        file.unlink()
    for clutter in (".DS_Store", "day/.DS_Store", "day/red/._0.png", "day/red/Thumbs.db"):
        (root / clutter).write_bytes(b"\0")
    (root / "dusk/red/0.png").rename(root / "dusk/red/0.PNG")
    (root / "dusk/red/phone.HEIC").touch()
    dataset = opened("image-folder", path="photos")
    assert (dataset.domains, dataset.classes) == (("day", "dusk", "night"), ("blue", "red"))
    assert dataset.examples("day", 0).y.tolist() == [1] * 5
    assert dataset.examples("dusk", 0).y.tolist() == [0] * 5 + [1] * 5
    assert dataset.findings()[0].text.endswith("1 .heic.")


def test_every_kind_of_image_becomes_the_picture_that_one_sees():
    grey = np.repeat(np.array([[0, 255]], np.uint8), 8, axis=1).repeat(
        8, axis=0
    )  # dark on the left
    image, exif = Image.fromarray(grey), Image.Exif()
    exif[0x0112] = 6
    image.save("grey.png")
    image.convert("CMYK").save("cmyk.jpg", quality=100)
    Image.fromarray(grey.astype(np.uint16) * 257).save("deep.png")
    Image.fromarray(np.dstack([0 * grey] * 3 + [255 - grey])).save("clear.png")
    image.rotate(90, expand=True).save("turned.jpg", exif=exif, quality=100)
    files = dg.image_files(Path())
    assert len(files) == 5
    for decoded in dg.Images(files).decoded():
        np.testing.assert_allclose(np.asarray(decoded), np.dstack([grey] * 3), atol=3)


def test_twelve_bits_in_a_sixteen_bit_file_have_to_be_declared():
    Image.fromarray(np.array([[0, 2048, 4095]], np.uint16)).save("scan.png")
    with pytest.raises(dg.InputError, match="no pixel above 4095; set `bits`"):
        _ = dg.Images(["scan.png"]).digests
    [image] = dg.Images(["scan.png"], bits=12).decoded()
    assert np.asarray(image)[0, :, 0].tolist() == [0, 128, 255]


def test_folders_of_splits_are_no_classes():
    for folder in list(image_tree().glob("*/*")):
        folder.rename(folder.with_name({"red": "train", "blue": "Test"}[folder.name]))
    with pytest.raises(dg.InputError, match="class folders are called Test, train"):
        opened("image-folder", path="photos")


def test_images_are_checked_and_fingerprinted_at_planning():
    root, keys = image_tree(), sweep_keys(PHOTOS, backbone="mnist-cnn")
    first = next(plan_of(**keys).runs()).id
    root.rename("moved")
    assert (
        next(plan_of(**sweep_keys(PHOTOS | {"path": "moved"}, backbone="mnist-cnn")).runs()).id
        == first
    )
    Path("moved").rename(root)
    Image.new("RGB", (9, 9)).save(root / "day/red/1.png")
    assert next(plan_of(**keys).runs()).id != first
    (root / "dusk/red/2.png").write_bytes((root / "dusk/red/2.png").read_bytes()[:200])
    with pytest.raises(dg.InputError, match=r"1 image cannot be read: .*dusk/red/2\.png"):
        plan_of(**keys)
    with pytest.raises(dg.InputError, match="unknown domain 'dawn'"):
        plan_of(**sweep_keys(PHOTOS | {"domains": ["day", "dawn"]}))


def test_a_table_of_image_paths_is_the_same_as_their_folder():
    files = dg.image_files(image_tree())
    rows = [[*Path(file).parts[1:3], file.replace("/", "\\")] for file in files]
    pd.DataFrame(rows, columns=["site", "diagnosis", "file"]).to_csv("visits.csv")
    table, folder = opened(image="file"), opened("image-folder", path="photos")
    for domain in folder.domains:
        assert table.examples(domain, 0).x == folder.examples(domain, 0).x
        assert table.examples(domain, 0).y.tolist() == folder.examples(domain, 0).y.tolist()


@pytest.mark.parametrize(
    ("shape", "channels", "seen"),
    [
        ((5,), None, (5,)),
        ((40, 3), None, (3, 40)),
        ((3, 40), None, (3, 40)),
        ((8, 9, 3), None, (3, 8, 9)),
        ((8, 8), "none", (1, 8, 8)),
    ],
)
def test_arrays_train_with_their_channels_first(shape, channels, seen):
    x = np.random.default_rng(0).integers(256, size=(30, *shape), dtype=np.uint8)
    np.savez("a.npz", X=x, y=np.arange(30) % 2 + 1.0, domain=np.repeat([b"a", b"b", b"c"], 10))
    trainer = trainer_of(
        **sweep_keys(ARRAYS | ({"channels": channels} if channels else {}), steps=2)
    )
    assert (trainer.algorithm.task.input_shape, trainer.algorithm.task.classes) == (
        seen,
        ("1", "2"),
    )
    assert finish(trainer).state == "done"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"domain": np.array(list("aabb"), dtype=object)}, "pickled objects"),
        ({"y": np.eye(2)[[0, 1, 0, 1]]}, "argmax"),
        ({"y": np.array([0, 1, NAN, 1])}, "no NaN"),
        ({"x": np.zeros((4, 28, 28))}, "Set `channels`"),
    ],
)
def test_bad_arrays_are_refused(change, message):
    np.savez("a.npz", **{"x": np.eye(4), "y": [0, 1, 0, 1], "domain": list("aabb")} | change)
    with pytest.raises(dg.InputError, match=message):
        opened("arrays", path="a.npz")


@pytest.mark.parametrize("kind", ["table", "arrays", "image-folder"])
def test_a_coarse_domain_may_have_only_the_names_of_groups(kind):
    domains = np.repeat(["lab", "web", "wild"], 12)
    labels = np.array(
        ["cat", "dog", "eel"] * 4 + ["Slimy", "furry", "cat"] * 4 + ["cat", "dog", "eel"] * 4
    )
    x = np.random.default_rng(0).random((36, 3))
    pd.DataFrame(x).assign(site=domains, diagnosis=labels).to_csv("visits.csv")
    np.savez("a.npz", x=x, y=labels, domain=domains)
    for i, folder in enumerate(map(Path, ["photos"] * 36, domains, labels)):
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (9, 9), (i, 0, 0)).save(folder / f"{i}.png")
    dataset = {"table": VISITS, "arrays": ARRAYS, "image-folder": PHOTOS}[kind]
    groups = "[hierarchy.mine]\ngroups = { slimy = ['eel'], furry = ['cat', 'dog'] }\n"
    keys = {"algorithms": ["CoarseFineTune"], "backbone": "mlp", "steps": 2}
    trainer = trainer_of(**sweep_keys(dataset, groups + "coarse = ['web']", **keys))
    assert trainer.algorithm.task.classes == ("cat", "dog", "eel")
    assert np.bincount(trainer.run_data.labels[12:24]).tolist() == [
        8,
        4,
    ]  # furry has the first class
    assert finish(trainer).state == "done"
    with pytest.raises(dg.InputError, match="some labels of web name groups"):
        plan_of(**sweep_keys(dataset, groups + "coarse = ['wild']", **keys))
