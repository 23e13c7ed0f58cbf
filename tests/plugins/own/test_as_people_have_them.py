"""Tables and DataFrames that could be misread in silence."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch

import dgbench as dg
from dgbench_plugins.datasets.own.table import Table
from tests.own_files import opened, visits
from tests.plugins.own.reading import in_memory, kinds, with_columns

DAYS = pd.Series(pd.date_range("2019-01-01", periods=240, freq="3D"))


def new_rows(dataset, source, **settings):
    recipe = dataset.recipe(dataset.fit_preprocessing(torch.from_numpy(dataset.x)))
    return Table.read_inputs(source, recipe, settings)


@pytest.mark.parametrize("kind", ["float16", "float32", "float64"])
def test_a_mark_is_found_in_floats_of_any_width(kind):
    heat = np.where(np.arange(240) < 30, -99.9, 36.6).astype(kind)
    dataset = in_memory(visits().assign(heat=heat), columns=["heat"], missing={"heat": [-99.9]})
    assert np.isnan(dataset.x).sum() == 30


def test_a_site_saved_in_another_format_is_named():
    Path("wards").mkdir()
    for name in ["Lima.csv", "Lima.tsv", "Oslo.csv", "Rome.csv.gz"]:
        visits().drop(columns="site").to_csv(f"wards/{name}", index=False)
    Path("wards/codebook.txt").write_text("name,meaning\nage,years\n")
    found = kinds(opened(path="wards/*.csv", domain=None))["other-formats"]
    assert found.text == "Tables in another format are left out: Rome.csv.gz."
    assert "other-formats" not in kinds(opened(path=["wards/*.csv", "wards/*.gz"], domain=None))
    with pytest.raises(dg.InputError, match=r"only Rome\.csv\.gz matches"):
        opened(path="wards/*.gz", domain=None)


def test_durations_are_not_predicted_in_microseconds():
    with pytest.raises(dg.InputError, match="diagnosis holds durations"):
        in_memory(visits().assign(diagnosis=DAYS - DAYS[0]), task="regression")


def test_numbers_that_pandas_held_as_categories_are_named():
    codes = [3, 17, 40] * 80
    frame = visits().assign(ward=pd.Categorical(codes), stage=pd.Categorical(codes, ordered=True))
    assert "codes: ward." in kinds(in_memory(frame))["numeric-codes"].text
    assert "numeric-codes" not in kinds(in_memory(frame, categorical=["ward"]))


def test_other_dates_among_the_numbers_are_named():
    seconds = DAYS.astype("datetime64[s]").astype("int64")
    dataset = with_columns(
        a=DAYS.dt.strftime("%Y%m%d"),
        admitted=np.where(np.arange(240) % 20, 43_000 + np.arange(240), 0),
        created_at=1000 * seconds,
        revenue=seconds,
        turnover=np.random.default_rng(0).integers(19_000_000, 21_000_000, 240),
    )
    assert "numbers: a, admitted, created_at." in kinds(dataset)["serial-dates"].text


def test_october_saved_as_a_number_is_not_taken_for_january():
    months = DAYS.dt.strftime("%Y.%m")
    assert "2019-10" in in_memory(visits().assign(site=months), period="month").domains
    with pytest.raises(dg.InputError, match=r"'2019\.1' .* could be a month, a quarter or"):
        in_memory(visits().assign(site=months.astype(float)), period="month")


def test_a_mark_among_the_classes_or_beside_a_tick_is_named():
    found = kinds(with_columns(diagnosis=[0, 1, 0, 1, -999] * 48, ticked=[1, -999] * 120))
    assert "missing = { diagnosis = [-999] }" in found["missing-mark-classes"].in_full
    assert "ticked (-999 in 120 rows)" in found["missing-marks"].text
    for classes in ([-1, 0, 1], [10, 50, 99]):
        assert "missing-mark-classes" not in kinds(with_columns(diagnosis=np.repeat(classes, 80)))


def test_a_mark_that_removes_one_of_two_classes_is_given_as_the_cause():
    with pytest.raises(dg.InputError, match="A list in `missing` applies to every column"):
        with_columns({"missing": [0], "unlabelled": "drop"}, diagnosis=[0, 1] * 120)


def test_a_text_that_only_one_class_has_is_named():
    note = np.where(visits().diagnosis == "ill", "was given the drug", "")
    found = kinds(with_columns({"text": ["note"]}, note=note))["one-class-columns"]
    assert "note (filled only for 'ill')" in found.text


@pytest.mark.parametrize("name", ["id", "record_id"])
def test_a_dropped_id_is_named_if_its_rows_share_their_label(name):
    person = np.arange(240) % 60
    untied = with_columns({"drop": [name]}, **{name: person})
    tied = with_columns({"drop": [name]}, **{name: person}, diagnosis=person % 2)
    assert "repeating-id-left-out" not in kinds(untied)
    assert f'group = "{name}"' in kinds(tied)["repeating-id-left-out"].text


@pytest.mark.parametrize("kind", [pa.binary(), pa.binary(16)])
def test_a_dropped_id_need_not_be_text(kind):
    ids = pa.array([b"\xff" * 16] * 240, kind)
    table = pa.Table.from_pandas(visits()).append_column("patient_id", ids)
    pyarrow.parquet.write_table(table, "visits.parquet")
    assert len(opened(path="visits.parquet", drop=["patient_id"]).x) == 240


@pytest.mark.parametrize("drop", [[], ["patient"]])
def test_sites_that_count_their_own_patients_have_no_repeats(drop):
    def repeats(sizes):
        patient = np.concatenate([np.arange(1, size + 1) for size in sizes])
        dataset = with_columns({"drop": drop}, site=np.repeat(list("abc"), sizes), patient=patient)
        return any(kind.startswith("repeating-id") for kind in kinds(dataset))

    assert not repeats([50, 70, 120])
    assert repeats([80, 80, 80])


@pytest.mark.parametrize("values", [[0, 1], [-1, 1], [False, True], [0.5, 1.0]])
def test_the_label_beside_a_prediction_has_its_type(values):
    dataset = with_columns(diagnosis=values * 120)
    for source in (Path("visits.csv"), pd.read_csv("visits.csv")):
        labels = new_rows(dataset, source).names["diagnosis"]
        assert labels == values * 120
        assert type(labels[0]) is type(dataset.exported_labels[0])


@pytest.mark.parametrize("trained", [[-1], {"age": [-1]}])
@pytest.mark.parametrize("given", [[-999], {"age": -999}])
def test_marks_for_new_rows_add_to_those_of_training(trained, given):
    dataset = with_columns({"missing": trained, "columns": ["age"]})
    x = new_rows(dataset, pd.DataFrame({"age": [-1, -999, 40]}), missing=given).x
    assert np.isnan(x[:, 0]).tolist() == [True, True, False]


def test_a_category_that_is_newly_missing_is_called_missing():
    [warning] = new_rows(with_columns(), visits().assign(smoker=None)).warnings
    assert warning.startswith("smoker was hardly ever missing in training")


def test_new_rows_without_any_text_get_a_warning():
    dataset = with_columns({"text": ["note"]}, note=["feels well", "feels ill"] * 120)
    assert "note is empty in every row" in new_rows(dataset, visits().assign(note=None)).warnings[0]
