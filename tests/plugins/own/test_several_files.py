"""A file for each site, packed files, and files with no header or with stray quotes."""

import csv
import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dgbench as dg
from dgbench_plugins.datasets.own.delimited import text_rows
from tests.helpers import write_sweep
from tests.own_files import image_tree, opened, sweep_keys, visits
from tests.plugins.own.reading import kinds

COST = {"label": "cost", "task": "regression"}
PATTERN = {"path": "wards [new]/*", "domain": None}


@pytest.fixture
def sites():
    visits().to_csv("visits.csv", index=False)
    Path("wards [new]").mkdir()
    return {name: rows.drop(columns="site") for name, rows in visits().groupby("site")}


def save(sites, **changed):
    for name, rows in (sites | changed).items():
        rows.to_csv(f"wards [new]/{name}.csv", index=False)


@pytest.mark.parametrize("task", [{}, COST])
def test_each_file_may_be_saved_in_its_own_way(sites, task):
    german = sites["Zürich"].iloc[:, ::-1].rename(columns=str.upper)
    german["COST"] = german["COST"].map("{:_.2f}".format).str.translate(str.maketrans("._", ",."))
    title = "Cost\nDiagnosis\n\n" + german.to_csv(sep=";", decimal=",", index=False)
    Path("wards [new]/Zürich.CSV").write_text(title, encoding="utf-8")
    sites["Oslo"].to_csv("wards [new]/Oslo.tsv.gz", sep="\t")
    sites["NA"].to_parquet("wards [new]/NA.parquet")
    for clutter in ("._Oslo.csv", "~$NA.xlsx"):
        Path("wards [new]", clutter).write_bytes(b"\0")
    several = opened(**PATTERN, **task)
    assert several.fingerprint(0) == opened(**task).fingerprint(0)
    assert several.examples("Zürich", 0).names[:2].tolist() == [5, 6]


def test_a_pattern_finds_capitals_and_a_folder_may_name_the_domain(sites):
    for name, rows in sites.items():
        Path("wards", name).mkdir(parents=True)
        rows.to_csv(Path("wards", name, "data.CSV" if name == "NA" else "data.csv"))
    assert opened(path="wards/*/*.csv", domain=None).fingerprint(0) == opened().fingerprint(0)
    two = opened(path=["wards/Oslo/data.csv", "wards/N*/*"], domain=None)
    assert two.domains == ("NA", "Oslo")


def test_a_domain_may_span_files(sites):
    visits()[:100].to_csv("part 2.csv")
    visits()[100:].to_csv("part 10.csv")
    several = opened(path="part *.csv")
    assert several.fingerprint(0) == opened().fingerprint(0)
    assert several.examples("Oslo", 0).names[[0, -1]].tolist() == [
        "part 2.csv:2",
        "part 10.csv:139",
    ]


def test_a_lacking_column_and_an_empty_file_are_named(sites):
    save(sites, Oslo=sites["Oslo"].drop(columns="age"), Lima=sites["NA"][:0])
    dataset = opened(**PATTERN)
    assert np.isnan(dataset.examples("Oslo", 0).x[:, 0]).all()
    assert dataset.examples("NA", 0).x[:, 0].tolist() == sites["NA"].age.tolist()
    assert "age (Oslo.csv)" in kinds(dataset)["unshared-columns"].text
    assert "Lima.csv" in kinds(dataset)["empty-files"].text


@pytest.mark.parametrize("total", [{"smoker": "Total", "cost": 1.5}, {"cost": None}])
def test_a_files_total_is_no_example(sites, total):
    row = pd.DataFrame([total]).fillna(round(sites["Oslo"].cost.sum(), 2))
    save(sites, Oslo=pd.concat([sites["Oslo"], row]))
    dataset = opened(**PATTERN, **COST)
    assert dataset.fingerprint(0) == opened(**COST).fingerprint(0)
    assert kinds(dataset)["totals"].text.endswith("line 82 of Oslo.csv.")


def test_a_category_called_total_is_no_total(sites):
    save({name: rows.assign(smoker="total") for name, rows in sites.items()})
    assert len(opened(**PATTERN).x) == 240


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("age,diagnosis\n1,ill\nold,ill", "age is 'old' on line 3 of Oslo.csv"),
        ("age,diagnosis\n1,ill\n2,", "the label is empty on line 3 of Oslo.csv"),
        ("age,diagnosis\n1,ill,3", "Oslo.csv: line 2 has 3 cells"),
        ("age;diagnosis\n1.234;ill", "age is 1.234 on line 2 of Oslo.csv, where the mark"),
        ("age,dx\n1,ill", "Oslo.csv: unknown column 'diagnosis'"),
    ],
)
def test_a_message_names_the_file(sites, text, message):
    save(sites)
    Path("wards [new]/Oslo.csv").write_text(text)
    with pytest.raises(dg.InputError, match=message):
        opened(**PATTERN)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("ward/*.csv", r"no file matches ward/\*.csv; .* holds visits.csv, wards"),
        ("wards [new]", r'to read the files in it, write "wards \[new\]/\*.csv"'),
        ("visits.csv", "`domain` is required"),
        ("wards [new]/*", "NA.csv, NA.parquet would be one domain"),
    ],
)
def test_a_wrong_path_is_explained(sites, path, message):
    save(sites)
    sites["NA"].to_parquet("wards [new]/NA.parquet")
    with pytest.raises(dg.InputError, match=message):
        opened(path=path, domain=None)


def test_images_are_relative_to_each_file():
    for folder in list(image_tree().iterdir()):
        files = [Path(file).relative_to(folder) for file in dg.image_files(folder)]
        rows = {"file": files, "diagnosis": [file.parent.name for file in files]}
        pd.DataFrame(rows).to_csv(folder / "labels.csv")
    table = opened(path="photos/*/labels.csv", domain=None, image="file")
    assert (
        table.examples("dusk", 0).x == opened("image-folder", path="photos").examples("dusk", 0).x
    )


def test_a_sweep_on_a_file_for_each_site(dgbench, sites):
    save(sites)
    options = {"kind": "table", "path": "wards [new]/*.csv", **COST}
    described = dgbench.json("data", "describe", write_sweep(**sweep_keys(options)))
    assert (described["task"], list(described["domains"])) == ("regression", list(sites))


def test_a_packed_file_that_is_cut_short(sites):
    Path("v.csv.gz").write_bytes(gzip.compress(Path("visits.csv").read_bytes())[:-20])
    with pytest.raises(dg.InputError, match=r"v\.csv\.gz: it is cut short"):
        opened(path="v.csv.gz")


SENTENCES = ["Good, very good.", '" It opens  ', "In\x85between", 'and "it" goes', 'It ends"', '"x']


def sentences(delimiter, texts=SENTENCES, **options):
    for site in "ab":
        rows = (f"{text}{delimiter}{i % 2}" for i, text in enumerate(texts))
        Path(f"{site}.txt").write_text("\n".join(rows), encoding="utf-8")
    return opened(path="*.txt", domain=None, header=["s", "diagnosis"], **options)


@pytest.mark.parametrize("texts", [SENTENCES, ['"a', 'b"', "c"], ['"a', *["b" * 999] * 200]])
def test_stray_quotes_between_tabs_are_text(texts):
    examples = sentences("\t", texts).examples("a", 0)
    assert examples.y.tolist() == [i % 2 for i in range(len(texts))]
    assert examples.names.tolist() == list(range(1, len(texts) + 1))


@pytest.mark.parametrize("texts", [SENTENCES, ["z", '"a', 'b"', "c"]])
def test_stray_quotes_between_other_delimiters_need_an_option(texts):
    with pytest.raises(dg.InputError, match=r"a.txt: a quote on line 2.*quotes = false"):
        sentences(";", texts)
    assert len(sentences(";", texts, quotes=False).x) == 2 * len(texts)


def test_a_cell_may_span_lines():
    assert len(sentences(",", ['"Well, yes\nand, no"', "b", "c"]).x) == 6
    assert len(sentences(",", ['"1,2\n3"', "b", "c"], quotes=True).x) == 6


def test_a_header_is_asked_for_and_counted():
    sentences("\t")
    with pytest.raises(dg.InputError, match="If it has no header, name its columns in `header`"):
        opened(path="*.txt", domain=None)
    with pytest.raises(dg.InputError, match="`header` names 5 columns"):
        opened(path="*.txt", domain=None, header=[*"abcd", "diagnosis"])


def rows_of(text, delimiter):
    Path("rows.txt").write_text(text, encoding="utf-8", newline="")
    return [row for _, row in text_rows(Path("rows.txt"), "utf-8", delimiter, None)]


@given(st.lists(st.text('a" ,', min_size=1, max_size=5), min_size=2, max_size=8), st.booleans())
def test_no_quote_swallows_a_row(texts, label_first):
    rows = [[text, str(i)][:: -1 if label_first else 1] for i, text in enumerate(texts)]
    read = rows_of("".join("\t".join(row) + "\n" for row in rows), "\t")
    assert [row[0 if label_first else 1] for row in read] == list(map(str, range(len(texts))))


@given(st.lists(st.lists(st.text('a"\n', max_size=5), min_size=2, max_size=2), max_size=6))
def test_well_quoted_files_read_back(rows):
    for delimiter in ",\t":
        csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
        assert rows_of(text.getvalue(), delimiter) == rows
