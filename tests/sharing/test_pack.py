import json
import zipfile
from pathlib import Path

import pytest

import dgbench as dg
from dgbench.planning.planner import make_plan
from dgbench.planning.sweep_file import read_origin
from dgbench.sharing.portable import paths_in_ids, without_local_paths
from dgbench.store import Store, packs
from tests.helpers import ROOT, plan_of, train_into
from tests.importing.sweeps import run
from tests.own_files import visits
from tests.sharing.stores import contents, entries_of, made_up, scores, trained, with_header, zipped

PLAN = "sweeps/toy/plan.json"


@pytest.fixture
def entries(dgbench):
    made_up("theirs", 70, trials=2)
    dgbench("store", "pack", "toy", "--store", "theirs", "--out", "toy.zip")
    return entries_of("toy.zip")


def with_plan(entries, **changes):
    return entries | {PLAN: json.dumps(json.loads(entries[PLAN]) | changes)}


def test_a_pack_gives_the_same_tables_and_names_no_folder(dgbench, store, tmp_path):
    (folder := tmp_path / "Ada Lovelace").mkdir()
    visits().to_csv(folder / "visits.csv", index=False)
    (folder / "lab.toml").write_text(f"""
        # as in {folder}
        algorithms = ["ERM", "Plain"]
        datasets = ["visits"]
        plugins = ["{ROOT}/tests/toys.py"]
        trials = 2
        steps = 4
        [dataset.visits]
        kind = "table"
        path = "{folder}/visits.csv"
        label = "diagnosis"
        domain = "site"
        [slurm]
        account = "Lovelace"
        """)
    overrides = ("candidates=1", "targets=['Oslo']", f"dataset.visits.path={folder}/visits.csv")
    origin = read_origin(folder / "lab.toml")
    train_into(
        store,
        make_plan(origin.model_copy(update={"overrides": overrides, "data_dir": "/d/Lovelace"})),
    )

    pack = dg.read_sweep("lab").pack("lab.zip")
    text = b"".join(entries_of(pack).values()).decode()
    assert [word for word in ("Lovelace", str(tmp_path), str(ROOT)) if word in text] == []
    assert dg.merge_store(pack, "new").taken == 4
    for flags in (["--format", "csv"], []):
        tables = [dgbench("table", "lab", *flags, "--store", root) for root in ("new", store.root)]
        assert tables[0].stdout == tables[1].stdout
    assert dg.read_sweep("lab", "new").pack("again.zip").read_bytes() == pack.read_bytes()
    assert dg.merge_store(pack).already_here == 4


@pytest.mark.parametrize(
    ("given", "shared"),
    [
        ("/home/ada/my data/x.csv", "…/x.csv"),
        ("~/x.csv", "…/x.csv"),
        ("../../ada/x.csv", "…/x.csv"),
        (r"C:\Users\ada\x.csv", "…/x.csv"),
        ("read from /home/ada/x.csv and '/home/a b/y.csv'", "read from …/x.csv and '…/y.csv'"),
        ("timm/resnet18, in mg/l and/or https://a.org/b/c", None),
    ],
)
def test_a_path_keeps_only_its_last_part(given, shared):
    assert without_local_paths({"key": [given]}) == {"key": [shared or given]}


def test_an_imported_sweep_is_packed_without_its_folders(dgbench, tmp_path):
    run({"0_in": 0.25})
    dgbench("import", "domainbed", tmp_path / "sweep", "--name", "old")
    pack = dg.read_sweep("old").pack("old.zip")
    assert str(tmp_path).encode() not in b"".join(entries_of(pack).values())
    dg.merge_store(pack, "new")
    assert scores(dgbench, "new", "old") == [0.25, 0.25]  # one for each rule


def test_a_path_that_is_part_of_the_ids_is_found():
    plan = without_local_paths(plan_of())
    assert paths_in_ids(plan) == []
    plan.datasets[0].backbone.options["root"] = "/home/ada/nets"
    assert paths_in_ids(plan) == ["/home/ada/nets"]


def test_packing_names_what_it_lacks_and_overwrites_nothing(dgbench, store):
    made_up(store.root, 70, trials=3)
    first, second, last = (path for _, path in store.runs.files())
    first.unlink(), second.write_text("scribble")
    pack = ["store", "pack", "toy", "--out", "toy.zip"]
    warnings = dgbench(*pack).stderr
    assert f"{second} is damaged" in warnings
    assert "lacks 2 of 3 runs" in warnings
    assert "exists" in dgbench(*pack, exits=2).stderr
    last.unlink()
    assert "no results" in dgbench(*pack, "--force", exits=2).stderr
    assert len(entries_of("toy.zip")) == 3


def test_packing_outdated_results_gives_the_command_that_trains_them(dgbench, store):
    trained(store.root, 1, trials=1)
    file = Path("code1/mine.py")
    file.write_text(file.read_text().replace("1 *", "2 *"))
    warning = dgbench("store", "pack", "toy", "--out", "toy.zip").stderr
    assert "readers will mark that. To train Mine again: dgbench sweep launch" in warning
    assert "--rerun Mine" in warning


def test_a_sweep_file_of_ones_own_reuses_the_merged_results(dgbench, entries):
    dgbench("store", "merge", "toy.zip")
    assert "2 runs, 2 done, 0 lacking" in dgbench("sweep", "plan", "toy").stdout
    assert scores(dgbench, "results/store", "toy.toml") == [0.7, 0.7]
    launch = dgbench("sweep", "launch", "toy.toml")
    assert launch.stderr.startswith("toy: 2 runs, 2 done, nothing to train.")
    assert not Store().sweeps.plan("toy").merged


@pytest.mark.parametrize("as_folder", [False, True])
def test_no_command_runs_code_that_a_merged_plan_points_to(dgbench, entries, tmp_path, as_folder):
    (code := tmp_path / "marker.py").write_text("open('ran', 'w').close()")
    python = {
        "working_folder": str(tmp_path),
        "folder": str(tmp_path),
        "imported": {"marker:Rule": "rule"},
        "module_folders": {"marker": str(tmp_path)},
    }
    text = f'algorithms = ["ERM"]\ndatasets = ["Blobs"]\nplugins = ["{code}"]'
    origin = {"name": "toy", "text": text, "python": python, "overrides": [f"plugins=['{code}']"]}
    plugins = {"plugin_files": [str(code)], "rule_plugins": {"other": str(code)}}
    source = zipped(with_plan(entries, origin=origin, merged=False, **plugins))
    if as_folder:
        with zipfile.ZipFile(source) as archive:
            archive.extractall(source := "unzipped")
    dgbench("store", "merge", source)

    assert scores(dgbench, "results/store") == [0.7, 0.7]
    for command in ("sweep status toy", "sweep plan toy", "sweep logs toy", "store du"):
        dgbench(*command.split())
    assert "brings no code" in dgbench("table", "toy", "--rule", "other", exits=2).stderr
    for command in (
        "sweep launch toy",
        "sweep plan toy --estimate",
        "export toy --final",
        "run --sweep toy --id 0",
        "data describe Blobs --sweep toy",
    ):
        assert "was merged from a pack" in dgbench(*command.split(), exits=2).stderr
    assert not Path("ran").exists()
    assert str(tmp_path) not in Path("results/store", PLAN).read_text()


def test_a_file_that_is_no_sound_pack_changes_nothing(dgbench, entries, tmp_path):
    def refusal(file):
        before = contents(tmp_path)
        message = dgbench("store", "merge", file, exits=2).stderr
        assert contents(tmp_path) == before
        return message

    origin = json.loads(entries[PLAN])["origin"]
    for name in ("../outside", str(tmp_path / "outside"), "sweeps/toy/inputs/classes.pkl"):
        assert f"{name!r} is no plan or result" in refusal(zipped(entries | {name: b"x"}))
    for changed, cause in [
        ({"format.json": entries["format.json"]}, "one plan"),
        (entries | {"format.json": '{"format": 2}'}, "newer dgbench"),
        (entries | {PLAN: "[" * 10**5}, "damaged"),
        (with_plan(entries, origin=origin | {"name": "../../up"}), "cannot be the name"),
        (with_plan(entries, trials=3), "do not fit"),
        (with_plan(entries, candidates=10**12), "more than 200,000 runs"),
    ]:
        assert cause in refusal(zipped(changed))
    assert "deflate" in refusal(zipped(entries, zipfile.ZIP_BZIP2))
    Path("cut.zip").write_bytes(Path("toy.zip").read_bytes()[:-30])
    assert "cannot be read as a pack" in refusal("cut.zip")


@pytest.mark.parametrize(
    "limit", ["MAX_PACK_BYTES", "MAX_UNPACKED_BYTES", "MAX_FILE_BYTES", "MAX_RUNS"]
)
def test_a_pack_past_a_limit_is_neither_read_nor_written(dgbench, entries, monkeypatch, limit):
    monkeypatch.setattr(packs, limit, 1)
    assert "at most 1" in dgbench("store", "merge", "toy.zip", exits=2).stderr
    pack = dgbench("store", "pack", "toy", "--store", "theirs", "--out", "big.zip", exits=2)
    assert "at most 1" in pack.stderr
    assert not Path("big.zip").exists()


def test_a_pack_brings_only_its_own_runs_of_a_bounded_size(dgbench, entries):
    [(run_id, stranger)] = made_up("other", 10, steps=13).runs.files()
    name = list(entries)[-1]
    huge = dict.fromkeys(["examples", "correct"], (5, 3, 10**9))
    entries[name] = with_header(entries[name], sums=huge)
    entries[f"runs/{run_id[:2]}/{stranger.name}"] = stranger.read_bytes()
    done = dgbench("store", "merge", zipped(entries))
    assert done.stdout.startswith("Took 1 result; 2 bad files left out.")
    assert "more than 100,000,000 numbers" in done.stderr
    assert "not a run of the pack's sweep" in done.stderr
