"""A table gives the same examples however it was saved, or a message that says why not."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dgbench as dg
from dgbench_plugins.datasets.own import table_files
from dgbench_plugins.datasets.own.numbers import NumberFormat
from tests.own_files import opened, visits

FILE = Path("visits.csv")


@pytest.fixture
def clean():
    visits().to_csv(FILE, index=False)
    return opened()


def written(text, **options):
    FILE.write_text(text, encoding="utf-8")
    return opened(**{"label": "y", "domain": "d"} | options)


def column_of(*cells, delimiter=";", **options):
    rows = [[str(i * 2 // len(cells)), str(i % 2), cell] for i, cell in enumerate(cells)]
    return written("\n".join(map(delimiter.join, [["d", "y", "v"], *rows])), **options).x[:, 0]


def test_the_examples_are_the_files_cells(clean):
    assert (clean.domains, clean.classes) == (("NA", "Oslo", "Zürich"), ("healthy", "ill"))
    rows, examples = visits().query("site == 'NA'"), clean.examples("NA", 0)
    numbers = rows[["age", "blood pressure", "cost"]].to_numpy(np.float32)
    np.testing.assert_array_equal(examples.x[:, :3], numbers)
    np.testing.assert_array_equal(examples.x[:, 3], rows["smoker"] != rows["smoker"].iloc[0])
    np.testing.assert_array_equal(examples.y, rows["diagnosis"] == "ill")


def csv_of(frame=None, **how):
    return (visits() if frame is None else frame).to_csv(**{"index": False} | how)


def with_dates(spelling):
    return csv_of(visits().assign(seen=pd.date_range("2024-01-01", periods=240).strftime(spelling)))


SAVINGS = {
    "semicolons and decimal commas": lambda: csv_of(sep=";", decimal=","),
    "quoted decimal commas": lambda: csv_of(decimal=","),
    "tabs": lambda: csv_of(sep="\t"),
    "a byte-order mark, CRLF": lambda: "\ufeff" + csv_of(lineterminator="\r\n"),
    "a loose header": lambda: csv_of(visits().rename(columns=lambda c: f" {c.title()} ")),
    "underscores": lambda: csv_of(visits().rename(columns=lambda c: c.replace(" ", "_"))),
    "empty rows": lambda: csv_of().replace("\n", "\n\n,,,,,\n  \n", 5),
    "a title": lambda: "Visits, by site\n\nsep=,\n" + csv_of(),
    "a row of units": lambda: csv_of().replace("\n", "\n,years,mmHg,EUR,,\n", 1),
    "full-width": lambda: csv_of().replace("1", "\uff11").replace("ill", "\uff49ll", 1),
    "an index": lambda: csv_of(index=True),
    "trailing delimiters": lambda: csv_of(lineterminator=",,\n"),
    "spaces after commas": lambda: csv_of().replace(",", ", "),
    "N/A": lambda: csv_of(na_rep="N/A"),
    "another order": lambda: csv_of(visits().iloc[:, ::-1]),
    "money": lambda: csv_of(visits().assign(cost=lambda f: f.cost.map("${:,.2f}".format))),
    "joined files": lambda: csv_of(visits()[:100]) + csv_of(visits()[100:]),
    "ISO dates": lambda: with_dates("%Y-%m-%d %H:%M"),
    "German dates": lambda: with_dates("%d.%m.%Y"),
    "spelt dates": lambda: with_dates("%b %d, %Y"),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_another_way_of_saving_gives_the_same_data(clean, saving):
    FILE.write_text(SAVINGS[saving](), encoding="utf-8", newline="")
    assert opened().fingerprint(0) == clean.fingerprint(0)


def test_parquet_and_excel_give_the_same_data(clean):
    visits().astype({"smoker": "category"}).to_parquet("v.parquet")
    with pd.ExcelWriter("v.xlsx") as book:
        pd.DataFrame({"Read me": ["Made up"]}).to_excel(book, sheet_name="About")
        visits().to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)
    Path("v.xlsx").rename("v.XLSX")
    for path in ("v.parquet", "v.XLSX"):
        assert opened(path=path).fingerprint(0) == clean.fingerprint(0)
    with pd.ExcelWriter("two.xlsx") as book:
        for name in ("2023", "2024"):
            visits().to_excel(book, sheet_name=name)
    with pytest.raises(dg.InputError, match="2023, 2024 all hold data; name one as `sheet`"):
        opened(path="two.xlsx")
    assert opened(path="two.xlsx", sheet="2024").fingerprint(0) == clean.fingerprint(0)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_has_to_be_named(clean, encoding):
    visits().to_csv(FILE, index=False, encoding=encoding)
    with pytest.raises(dg.InputError, match=f"visits.csv: it is not UTF-8.*{encoding}"):
        opened()
    assert opened(encoding=encoding).fingerprint(0) == clean.fingerprint(0)


def test_the_size_of_a_chunk_changes_nothing(monkeypatch):
    frame = visits().assign(ward=["1"] * 70 + ["A", "B"] * 85)  # numbers for a whole chunk
    frame.to_csv(FILE, index=False)
    whole = opened()
    monkeypatch.setattr(table_files, "_CELLS_AT_ONCE", 1)
    assert opened().fingerprint(0) == whole.fingerprint(0)


def test_an_edit_changes_the_fingerprint(clean):
    visits().replace({"age": {visits().age[5]: 19}}).to_csv(FILE, index=False)
    assert opened().fingerprint(0) != clean.fingerprint(0)


@given(st.lists(st.integers(-(10**11), 10**11), min_size=1), st.sampled_from([".,", ",.", ", "]))
def test_grouped_numbers_read_back(cents, marks):
    spelt = [f"{n / 100:,.2f}".translate(str.maketrans(".,", marks)) for n in cents]
    np.testing.assert_allclose(NumberFormat(marks[0]).read(pa.array(spelt)), np.array(cents) / 100)


def test_signs_and_marks():
    values = column_of("−1.5", "(2)", "0.12", "1e3", "-999", "n.d.", missing=[-999, "n.d."])
    np.testing.assert_allclose(values, [-1.5, -2, 0.12, 1000, np.nan, np.nan])


def test_three_digits_after_a_mark_are_ambiguous():
    cells = ["1.234", "950", "2.500", "17"]
    with pytest.raises(dg.InputError, match=r"v is 1.234 on line 2.*decimal = "):
        column_of(*cells)
    assert column_of(*cells, decimal=",").tolist() == [1234, 950, 2500, 17]
    assert column_of(*cells, delimiter=",")[2] == 2.5
    assert column_of("1.234", "0,5", "2", "3").tolist() == [1234, 0.5, 2, 3]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5", "<0.1", "2.5", "3"], "v is '<0.1' on line 3.*`missing`.*`categorical`"),
        (["1.5", "2,5", "2.5", "3"], "v is '.*' on line"),
        (["1.5", "inf", "2.5", "3"], "v is infinite or too large on line 3"),
        (["1", "2;3", "4", "5"], "line 3 has 4 cells"),
        (["a", '"b', "c", 'd"'], "a quote on line 3 is not closed"),
    ],
)
def test_a_doubtful_cell_is_named(cells, message):
    with pytest.raises(dg.InputError, match=message):
        column_of(*cells)


def test_labels_may_be_words_or_start_at_one():
    rows = "d,y,v\n1,1,0\n1,2.0,1\n10,10,2\n10,2,3\n2,1,4\n2,1,5"
    dataset = written(rows)
    assert (dataset.domains, dataset.classes) == (("1", "2", "10"), ("1", "2", "10"))
    assert dataset.examples("10", 0).y.tolist() == [2, 1]
    rows = "d,y,v\na,Sick,0\na,well,1\nb,sick,2\nb,well,3"
    assert written(rows, letter_case="ignore", positive="sick").classes == ("well", "Sick")
    assert written(rows, letter_case="keep").classes == ("Sick", "sick", "well")


def test_rows_without_a_label_are_refused_or_counted():
    rows = "d,y,v\na,p,0\na,q,1\na,NA,1\nb,p,2\nb,q,3\nTotal,,7"
    with pytest.raises(dg.InputError, match="the label is 'NA' on line 4, and lacking in 2 rows"):
        written(rows)
    dataset = written(rows, unlabelled="drop")
    assert (dataset.domains, len(dataset.x)) == (("a", "b"), 4)
    assert "2 rows" in dataset.table_notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "diagnosys"}, "Did you mean 'diagnosis'"),
        ({"drop": ["costs"]}, "Did you mean 'cost'"),
        ({"columns": ["age", "Diagnosis"]}, "cannot be in `columns`"),
        ({"domains": ["Oslo", "Bergen"]}, "unknown domain 'Bergen'"),
        ({"label": "cost"}, "looks like a measurement"),
        ({"path": "visit.csv"}, "no such file.*visits.csv"),
    ],
)
def test_a_wrong_option_is_explained(clean, options, message):
    with pytest.raises(dg.InputError, match=message):
        opened(**options)


@pytest.mark.parametrize("name", ["v.csv", "v.parquet", "v.xlsx"])
@pytest.mark.parametrize("content", [b"", b"site,diagnosis\n", b"PK\x03\x04\xff\x00"])
def test_a_broken_file_is_bad_input(name, content):
    Path(name).write_bytes(content)
    with pytest.raises(dg.InputError, match=name):
        opened(path=name)


def test_limits(clean, monkeypatch):
    monkeypatch.setattr(table_files, "MAX_ROWS", 100)
    with pytest.raises(dg.InputError, match="at most 100 rows"):
        opened()


def test_a_percent_sign_on_only_some_numbers_is_refused():
    np.testing.assert_allclose(column_of("91%", "0", "", "2.5 %"), [0.91, 0, np.nan, 0.025])
    with pytest.raises(dg.InputError, match="only some numbers of v have a percent sign"):
        column_of("91%", "91", "80%", "70%")


def test_every_spelling_of_a_gap_is_one_category_and_no_group():
    cells = ["NA", "a", "", "?", "None", "n.d."]
    assert column_of(*cells, missing=["n.d."]).tolist() == [0, 1, 0, 0, 2, 0]
    with pytest.raises(dg.InputError, match="the group is lacking on line 2"):
        column_of(*cells, group="v", columns=["d"])


def test_a_workbooks_numbers_do_not_depend_on_the_decimal_mark():
    frame = pd.DataFrame({"site": list("aabb"), "diagnosis": [True, False] * 2})
    frame = frame.assign(real=[7.811, 2, -1.125, 3.001], typed=["2,5", "1", "0,25", "3"])
    frame.to_excel("v.xlsx")
    frame.to_parquet("v.parquet")
    book = opened(path="v.xlsx")
    np.testing.assert_allclose(book.x.T, [[7.811, 2, -1.125, 3.001], [2.5, 1, 0.25, 3]])
    assert opened(path="v.parquet").fingerprint(0) == book.fingerprint(0)
