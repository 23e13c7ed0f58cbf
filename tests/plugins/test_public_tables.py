"""Heart, Parkinsons, BikeSharing, Sentences and DiabetesReadmission."""

import gzip
import hashlib
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dgbench as dg
from dgbench.planning.datasets import class_counts, open_dataset
from dgbench.registry import Registry
from dgbench_plugins.datasets.files.downloads import Source
from dgbench_plugins.datasets.tables.heart import Heart
from tests.helpers import plan_of, train_into
from tests.own_files import sweep_keys
from tests.stand_in_tables import archive_of, files_of, write_tables

DATA = Path("data")


def opened(name, *given):
    cls = Registry().load("dataset", name)
    if given:
        cls(dg.Options(), DATA).fetch(given, verify=True)
    else:
        write_tables(DATA, [name])
    return open_dataset(cls, dg.Options(), str(DATA))


def roles(dataset):
    return {each.name: each.role for each in dataset.described_columns()}


def test_heart_merges_its_labels_and_reads_a_zero_as_missing():
    heart = opened("Heart")
    assert class_counts(heart, 0)["VA Long Beach"] == {"healthy": 3, "ill": 12}
    details = {each.name: each.detail for each in heart.described_columns()}
    assert details["chol"].endswith("6.67% missing")
    assert details["oldpeak"] == "0.7 to 0.7"
    assert "NOT THE USUAL ONE" in heart.table_notes[0]


def test_the_regressions_leave_out_the_parts_of_their_labels():
    bikes, voices = opened("BikeSharing"), opened("Parkinsons")
    assert (bikes.task, voices.task) == ("regression", "regression")
    assert not {"casual", "registered", "instant", "motor_UPDRS"} & {*roles(bikes), *roles(voices)}
    assert list(bikes.in_time_order()) == ["2011Q1", "2011Q2", "2011Q3", "2011Q4"]
    assert bikes.examples("2011Q4", 0).y.tolist() == list(range(81, 108, 3))
    given = pd.read_csv(io.StringIO(files_of("Parkinsons")["parkinsons_updrs.data"]))
    assert voices.examples("2", 0).y.tolist() == given.total_UPDRS[8:16].tolist()


def test_no_quote_or_odd_line_end_loses_a_sentence():
    counts = class_counts(opened("Sentences"), 0)
    assert counts == {site: {"negative": 5, "positive": 5} for site in ("amazon", "imdb", "yelp")}


def test_diabetes_has_the_rows_and_label_of_tableshift_and_keeps_patients_together():
    stays = opened("DiabetesReadmission")
    assert {domain: list(each.values()) for domain, each in class_counts(stays, 0).items()} == {
        "emergency-room": [3, 8],
        "not-recorded": [4, 8],
        "other": [2, 4],
        "physician-referral": [2, 4],
    }
    assert roles(stays)["patient_nbr"] == "group"
    assert list(roles(stays).values()).count("input") == 50 - 4  # two ids, domain and label


def test_a_download_is_checked_by_its_rows(dgbench, server, monkeypatch):
    monkeypatch.setattr(Heart, "source", Source("heart.zip", f"{server}/{archive_of('Heart')}"))
    prepare = ["data", "prepare", "Heart", "--data-dir", "data"]
    assert "run: dgbench data prepare Heart" in dgbench("data", "describe", "Heart", exits=2).stderr
    assert "has 60 rows, and not 920" in dgbench(*prepare, exits=2).stderr
    assert not DATA.exists()
    assert "NOT THE USUAL ONE" in dgbench(*prepare, "--unchecked").stderr
    usual = hashlib.sha256((DATA / Heart.file).read_bytes()).hexdigest()
    monkeypatch.setattr(Heart, "checksums", [usual])
    (DATA / Heart.file).unlink()
    assert "NOT THE USUAL ONE" not in dgbench(*prepare).stderr


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("Parkinsons", b"a,b\n1,2\n", "lacks the columns subject#"),
        ("Parkinsons", b"<html>Busy</html>", "is a web page"),
        ("Parkinsons", gzip.compress(bytes(range(256)) * 99)[:60], "cannot be read as text"),
        ("Sentences", b"Good.\t1\n", "it needs amazon_cells_labelled.txt, and was given copy"),
    ],
    ids=["other table", "page", "cut short", "one of three"],
)
def test_a_wrong_file_is_refused(name, content, said):
    Path("copy").write_bytes(content)
    with pytest.raises(dg.InputError, match=said):
        opened(name, Path("copy"))


def test_an_exported_model_predicts_from_the_official_file(dgbench, store):
    write_tables(DATA, ["BikeSharing"])
    keys = {"algorithms": ["Constant"], "datasets": ["BikeSharing"], "targets": ["2011Q2"]}
    train_into(store, plan_of(**keys, hold_out="later", data_dir=DATA.absolute()))
    dgbench("export", "toy", "--target", "2011Q2", "--out", "bikes.safetensors")
    Path("hour.csv").write_text(files_of("BikeSharing")["hour.csv"])
    rows = dg.load_model("bikes.safetensors").predict("hour.csv")
    assert rows.prediction.between(0, 24).tolist() == [True] * 36  # the first quarter's labels


def test_a_dataset_by_name_is_predicted_as_its_file_is(dgbench, store):
    """The model has its own columns, and its own numbers for categories."""
    stays = opened("DiabetesReadmission")
    rows = pd.read_csv(stays.exported_model_reads)
    rows = rows.assign(y=rows.diag_1).drop(columns=["readmitted", "patient_nbr"])
    rows[["admitted_from", "y", "diag_1"]][1:].to_csv("mine.csv", index=False)
    table = {"kind": "table", "path": "mine.csv", "label": "y", "domain": "admitted_from"}
    keys = sweep_keys(table | {"categorical": ["diag_1"]}, algorithms=["Linear"], targets=["other"])
    train_into(store, plan_of(**keys))
    dgbench("export", "toy", "--target", "other", "--out", "mine.safetensors")
    with pytest.warns(UserWarning, match="trained on domains|never predicts"):
        named = dg.load_model("mine.safetensors").predict_dataset(type(stays), data_dir=DATA)
    assert named.prediction.astype(int).tolist() == rows.y[named.example - 2].tolist()


@pytest.mark.shared
def test_the_real_copies_are_the_usual_ones(shared_data):

    heart = opened("Heart", shared_data / "tables/heart.csv")
    sizes = [len(heart.examples(domain, 0).y) for domain in heart.domains]
    assert (sizes, heart.table_notes) == ([303, 294, 123, 200], ())
    assert np.mean(heart.examples("Switzerland", 0).y) == pytest.approx(115 / 123)
    assert not opened("Sentences", *(shared_data / "sentences").iterdir()).table_notes
    voices = opened("Parkinsons", shared_data / "tables/parkinsons.tsv.gz")
    assert (len(voices.domains), voices.findings(), voices.table_notes) == (42, [], ())
