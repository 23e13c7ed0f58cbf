"""The kind `table` on images that are stored as bytes, and on datasets of the hub."""

import base64
import gc
import io
import shutil
from pathlib import Path

import pandas as pd
import pytest

import dgbench as dg
from dgbench.api.offline import without_downloads
from dgbench.planning.datasets import class_counts, open_dataset
from dgbench.planning.planner import make_plan
from dgbench.planning.sweep_file import read_origin
from dgbench_plugins.datasets.own.table import Table
from tests.helpers import code_blocks, train_into
from tests.mock_hub import COMMIT, rows_of, write_parquet
from tests.plugins.own.reading import in_memory, kinds
from tests.stand_ins import picture, write_files

FILES = {
    f"{site}/{label}/{n}.png": picture((red + 5 * n, 40 * i, 250 - red - 5 * n))
    for i, site in enumerate(["lima", "oslo", "rome"])
    for label, red in {"blue": 0, "red": 220}.items()
    for n in range(5)
}
ROWS, NAMES = rows_of(FILES), {"label": ["red", "blue"]}
BARE = [row | {"image": row["image"]["bytes"]} for row in ROWS]
ROLES = {"label": "label", "domain": "domain", "image": "image", "size": 8}
ON_HUB = Path("remote/lab/colours")


def opened(**options):
    options = {key: value for key, value in (ROLES | options).items() if value is not None}
    return open_dataset(Table, Table.Options.parse(options), "data")


def contents(dataset, domain):
    return [Path(path).read_bytes() for path in dataset.examples(domain, 0).x.paths]


def write_shards(folder, rows=ROWS, split="train"):
    for i, part in enumerate([rows[:15], rows[15:]]):
        write_parquet(Path(folder, f"{split}-0000{i}-of-00002.parquet"), part, NAMES)


def test_the_same_images_have_one_fingerprint_however_they_are_stored(mock_hub):
    write_files(Path(), FILES)
    listed = [row | {"image": path} for row, path in zip(ROWS, FILES, strict=True)]
    pd.DataFrame(listed).to_csv("paths.csv", index=False)
    write_parquet("struct.parquet", ROWS, NAMES | {"domain": ["rome", "oslo", "lima"]})
    write_parquet("bare.parquet", BARE, NAMES)
    write_parquet("encoded.parquet", [row | {"image": row["image"].encode()} for row in listed])
    linked = ROWS[0] | {"image": {"bytes": None, "path": "lima/blue/0.png"}}
    write_parquet("linked.parquet", [linked, *ROWS[1:]])
    write_shards(ON_HUB)
    paths = ["paths.csv", *map(str, Path().glob("*.parquet")), f"{ON_HUB}/*.parquet"]
    datasets = [
        *(opened(path=path) for path in paths),
        opened(hub="lab/colours"),
        in_memory(pd.DataFrame(BARE), **ROLES),
    ]
    assert len({each.fingerprint(0) for each in datasets}) == 1
    assert class_counts(datasets[-2], 0)["oslo"] == {"blue": 5, "red": 5}
    assert contents(datasets[-2], "oslo") == list(FILES.values())[10:20]
    assert datasets[-2].examples("oslo", 0).names[5] == "train-00001-of-00002.parquet:1"


def test_a_table_without_stored_images_keeps_its_numbered_classes(mock_hub):
    rows = [{"x": i, "domain": r["domain"], "label": r["label"]} for i, r in enumerate(ROWS)]
    file = write_parquet(ON_HUB / "a.parquet", rows, NAMES)
    assert opened(path=str(file), image=None).classes == ("0", "1")
    assert opened(hub="lab/colours", image=None).classes == ("blue", "red")
    assert opened(hub="lab/colours", image=None, task="regression").classes == ("label",)
    assert "hub" not in opened(path=str(file), image=None).options.model_dump()


def test_unlabelled_rows_namesakes_and_missing_images():
    write_parquet("a.parquet", [*ROWS, ROWS[0] | {"label": -1, "image": None}], NAMES)
    with pytest.raises(dg.InputError, match="the label is empty on row 31"):
        opened(path="a.parquet")
    assert len(opened(path="a.parquet", unlabelled="drop").x) == 30
    numbered = [row | {"label": i % 2} for i, row in enumerate(ROWS)]
    write_parquet("a.parquet", numbered, {"label": ["crane", "crane"]})
    assert opened(path="a.parquet").classes == ("crane (0)", "crane (1)")
    for change, cause in [
        ({"image": None}, "there is no image on row 31"),
        ({"label": 2}, "label holds 2, and the file names 2 classes"),
        ({"image": {"bytes": b"\0", "path": None}}, r"row-31 \(it is not an image\)"),
    ]:
        write_parquet("a.parquet", [*ROWS, ROWS[0] | change], NAMES)
        with pytest.raises(dg.InputError, match=cause):
            opened(path="a.parquet").fingerprint(0)


def test_images_are_unpacked_once_and_again_if_the_table_or_the_cache_changes():
    write_parquet("a.parquet", ROWS, NAMES)
    first = Path(opened(path="a.parquet").x.paths[0])
    before = first.stat().st_ino, first.stat().st_mtime_ns
    opened(path="a.parquet")
    assert (first.stat().st_ino, first.stat().st_mtime_ns) == before
    for spoil in (Path.unlink, Path.touch, lambda file: shutil.rmtree(file.parents[2])):
        first.write_bytes(bytes(len(first.read_bytes())))
        spoil(first)
        assert contents(opened(path="a.parquet"), "lima") == list(FILES.values())[:10]
    write_parquet("a.parquet", ROWS[::-1], NAMES)
    assert contents(opened(path="a.parquet"), "lima") == list(FILES.values())[9::-1]


def test_without_a_domain_each_split_is_one_and_a_missing_shard_is_told():
    write_shards("shards", split="oslo")
    write_shards("shards", split="rome")
    whole = opened(path="shards/*.parquet", domain=None)
    assert whole.domains == ("oslo", "rome")
    assert "missing-shards" not in kinds(whole)
    Path("shards/rome-00001-of-00002.parquet").unlink()
    finding = kinds(opened(path="shards/*.parquet", domain=None))["missing-shards"]
    assert finding.serious
    assert "rome-00001-of-00002" in finding.text


def test_a_hub_table_is_downloaded_once_and_stays_at_its_commit(mock_hub):
    write_shards(ON_HUB / "data")
    with without_downloads(), pytest.raises(dg.InputError, match="has not been downloaded"):
        opened(hub="lab/colours")
    mock_hub.cuts = [300, 0]
    with pytest.raises(dg.InputError, match=r"broke off after 300 .* give `path` in place of"):
        opened(hub="lab/colours")
    first = opened(hub="lab/colours")
    assert (first.options.revision, mock_hub.starts) == (COMMIT, [0, 300, 300, 0])
    usual = first.fingerprint(0)

    next(Path("data/hub").rglob("train-00000*.parquet")).write_bytes(b"PAR1")
    assert opened(hub="lab/colours").fingerprint(0) == usual

    write_shards(ON_HUB / "data", ROWS[::-1])
    mock_hub.commit, mock_hub.requests = "b" * 40, []
    for revision in (None, "main", COMMIT):
        assert opened(hub="lab/colours", revision=revision).fingerprint(0) == usual
    assert mock_hub.requests == []
    assert opened(hub="lab/colours", revision="b" * 40).fingerprint(0) != usual


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"hub": None}, "path: is required, unless `hub`"),
        ({"path": "a.csv"}, "either `path` or `hub`"),
        ({"hub": None, "path": "a.csv", "files": "*"}, "files: needs `hub`"),
        ({"hub": "../lab"}, "should be a name such as"),
        ({"hub": "lab/other"}, "lab/other: the hub shows no such dataset.*hf auth login"),
        ({"revision": "../v2"}, "no revision '../v2'"),
        ({}, "several folders.*big, linked, small"),
        ({"files": "test*"}, "no file matches test"),
        ({"files": "big/*", "domain": None}, "`domain` is required"),
        ({"files": "linked/*"}, "no image on row 1.*only the path '../../a.png'"),
        ({"files": "linked/*", "image": "domain"}, "may not name other files"),
    ],
)
def test_what_is_wrong_with_a_hub_table_is_named(mock_hub, options, cause):
    write_shards(ON_HUB / "big")
    write_shards(ON_HUB / "small")
    linked = ROWS[0] | {"image": {"bytes": None, "path": "../../a.png"}}
    write_shards(ON_HUB / "linked", [linked, *ROWS[1:]])
    with pytest.raises(dg.InputError, match=cause):
        opened(**{"hub": "lab/colours"} | options)


def test_a_gated_dataset_needs_the_users_token(mock_hub, monkeypatch):
    write_shards(ON_HUB)
    mock_hub.token = "hf_right"
    with pytest.raises(dg.InputError, match=r"answered 401.*hf auth login"):
        opened(hub="lab/colours")
    monkeypatch.setenv("HF_TOKEN", "hf_right")
    assert len(opened(hub="lab/colours").x) == 30


def test_the_pages_example_trains_exports_and_predicts(mock_hub, dgbench, store):
    write_shards("remote/flwrlabs/pacs/data")
    [table] = [each for each in code_blocks("docs/table-files.md", "toml") if "hub = " in each]
    top = "algorithms = ['ERM']\ndatasets = ['styles']\ntargets = ['oslo']\nbackbone = 'mlp'\n"
    top += "trials = 1\ncandidates = 1\nsteps = 20\nkeep = ['weights']\nhparams.lr = 1e-3\n"
    Path("hub.toml").write_text(f"{top}{table}size = 8\naugment = false\n")
    plan = make_plan(read_origin(Path("hub.toml")))
    mock_hub.requests.clear()
    train_into(store, plan)
    dgbench("export", "hub", "--target", "oslo")
    assert mock_hub.requests == []

    labels = [row["label"] for row in ROWS]
    new = write_parquet("new.parquet", [row | {"mask": b"\xff"} for row in ROWS], NAMES)
    rows = pd.read_csv(io.StringIO(dgbench("predict", "hub.safetensors", new).stdout))
    assert list(rows) == ["domain", "label", "prediction", "p_blue", "p_red"]
    assert rows["prediction"].tolist() == rows["label"].tolist() == labels
    model = dg.load_model("hub.safetensors")
    for frame in map(pd.DataFrame, (ROWS, BARE)):
        assert model.predict(frame)["p_red"].tolist() == pytest.approx(rows["p_red"], abs=1e-5)
    inputs = model.read(new)
    unpacked = Path(inputs.x.paths[0])
    assert unpacked.exists()
    del inputs
    gc.collect()
    assert not unpacked.exists()


def test_a_shard_that_has_lost_its_class_names_is_refused():
    write_shards("set")
    resaved = Path("set/train-00001-of-00002.parquet")
    pd.read_parquet(resaved).to_parquet(resaved)
    with pytest.raises(dg.InputError, match=r"label has .* only numbers in train-00001-of-00002"):
        opened(path="set/*.parquet")


@pytest.mark.parametrize(
    ("stored", "options", "cause"),
    [
        (lambda image: image, {"image": None}, 'If these are images, set image = "image"'),
        (lambda image: [image], {}, "should hold a path or a file's bytes"),
        (lambda image: base64.b64encode(image["bytes"]).decode(), {}, "as base64 text"),
        (lambda image: base64.b64encode(image["bytes"]), {}, "as base64 text"),
        (lambda image: image, {"path": "set"}, r'write "set/\*\.parquet"'),
    ],
)
def test_images_in_another_form_get_the_remedy(stored, options, cause):
    write_parquet("set/a.parquet", [row | {"image": stored(row["image"])} for row in ROWS], NAMES)
    with pytest.raises(dg.InputError, match=cause):
        opened(**{"path": "set/a.parquet"} | options)
