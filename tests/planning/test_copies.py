"""Copies are named, and inputs that are equal by chance raise no alarm."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dgbench as dg
from dgbench.planning.copies import copies
from tests.own_files import opened

ROWS = 300


def with_blanks(random, rows):
    x = random.normal(size=(rows, 6))
    x[::7], x[1::9, 1:], x[1::9, 0] = 0, np.nan, 1
    return x


def with_a_default(random, rows):
    return np.where(random.random((rows, 1)) < 0.2, [37, 120, 80], random.normal(size=(rows, 3)))


def survey(random, rows):
    return (random.normal(size=(rows, 1)) + 0.6 * random.normal(size=(rows, 8))).round().clip(-2, 2)


INPUTS = {
    "measurements": lambda random, rows: random.normal(size=(rows, 4)),
    "one measurement": lambda random, rows: random.normal(size=(rows, 1)),
    "blank rows": with_blanks,
    "a default row": with_a_default,
    "ten flags": lambda random, rows: random.integers(2, size=(rows, 10)),
    "rare symptoms": lambda random, rows: random.random((rows, 40)) < 0.05,
    "a survey": survey,
    "income and sex": lambda random, rows: random.integers([5000, 2], size=(rows, 2)),
    "age and a rare flag": lambda random, rows: (
        random.integers([70, 100], size=(rows, 2)) // [1, 99]
    ),
    "one-hot": lambda random, rows: np.eye(30)[random.integers(30, size=rows)],
}


def drawn(kind, seed=0):
    random = np.random.default_rng(seed)
    return {domain: INPUTS[kind](random, ROWS) for domain in "ABC"}


class Given(dg.Dataset):
    classes = ("no", "yes")
    has_missing_values = True

    def __init__(self, x, unit=None):
        self.x, self.unit = x, unit
        self.domains, self.input_shape = tuple(x), x["A"].shape[1:]

    def examples(self, domain, trial):
        rows = np.arange(len(self.x[domain]))
        return dg.Examples(self.x[domain], rows % 2, unit=self.unit and self.unit(rows))


def alarms(dataset):
    return {each.kind: each.text for each in copies(dataset, 0) if each.serious}


@pytest.mark.parametrize("kind", INPUTS)
def test_independent_rows_raise_no_alarm(kind):
    assert [found for seed in range(10) if (found := alarms(Given(drawn(kind, seed))))] == []


@pytest.mark.parametrize("kind", INPUTS)
def test_a_copied_domain_is_named_whatever_repeats_elsewhere(kind):
    x = drawn(kind)
    x["C"], x["B"][:18] = np.roll(x["A"], 2, axis=0), x["B"][-18:]
    distinct = len({(row + 0).tobytes() for row in x["A"]})
    assert f": {distinct}, as in A and C ({distinct}). If" in alarms(Given(x))["duplicates"]


@pytest.mark.parametrize("kind", ["measurements", "one measurement", "ten flags", "a survey"])
@pytest.mark.parametrize("times", [2, 3, 25])
def test_a_domain_that_was_joined_to_itself_is_named(kind, times):
    x = drawn(kind)
    repeats = times * ROWS - len(np.unique(x["B"], axis=0))
    x["B"] = np.tile(x["B"], (times, 1))
    assert f"domain: B ({repeats:,} of {times * ROWS:,}). If" in alarms(Given(x))["repeats"]


def test_one_copy_counts_across_domains_and_a_share_within_one():
    x = drawn("measurements")
    x["A"][0], x["B"][:4] = x["C"][5], x["B"][-4:]
    assert alarms(Given(x)).keys() == {"duplicates"}
    x["B"][:6] = x["B"][-6:]
    assert "B (6 of 300)" in alarms(Given(x))["repeats"]


@pytest.mark.parametrize("kind", ["measurements", "ten flags", "a survey"])
def test_a_column_that_names_the_domain_hides_no_copy(kind):
    def found(x):
        coded = {d: np.column_stack([x[d], np.full(ROWS, i)]) for i, d in enumerate(x)}
        return [each.text for each in copies(Given(coded), 0) if each.serious]

    x = drawn(kind)
    assert found(x) == []
    [text] = found(x | {"B": x["A"]})
    assert "as in A and B" in text


def test_an_oversampled_class_is_named():
    x = drawn("measurements")
    x["B"] = np.concatenate([x["B"], np.tile(x["B"][:10], (30, 1))])
    assert "B (300 of 600)" in alarms(Given(x))["repeats"]


def test_a_planned_experiment_raises_no_alarm():
    grid = np.indices((3, 4, 5, 3)).reshape(4, -1).T
    x, y = np.tile(grid, (9, 1)), np.random.default_rng(0).integers(2, size=9 * len(grid))
    np.savez("a.npz", x=x, y=y, domain=np.repeat(list("abc"), 3 * len(grid)))
    assert alarms(opened("arrays", path="a.npz")) == {}


def test_copies_that_share_a_unit_do_not_leak():
    x = {domain: np.tile(rows, (3, 1)) for domain, rows in drawn("measurements").items()}
    assert alarms(Given(x, unit=lambda rows: rows % ROWS)) == {}
    assert "A (600 of 900)" in alarms(Given(x, unit=lambda rows: rows // 3))["repeats"]


def test_an_input_under_two_labels_is_named():
    x = drawn("measurements")
    x["C"][0] = x["C"][1]
    assert alarms(Given(x)) == {}
    x["C"][:6:2] = x["C"][1:6:2]
    [text] = alarms(Given(x)).values()
    assert text == "Inputs that occur under several labels: C (3). The labels are no, yes."


@pytest.mark.shared
@pytest.mark.parametrize(
    ("file", "label", "domain", "columns"),
    [
        ("heart.csv", "HeartDisease", "dataset", None),
        ("heart.csv", "HeartDisease", "dataset", ["Age", "sex", "cp", "exang"]),
        ("bike-hours.csv.gz", "workingday", "season", ["hr", "temp", "atemp", "hum", "windspeed"]),
        ("parkinsons.tsv.gz", "sex", "subject#", None),
    ],
)
def test_real_tables_raise_no_alarm(shared_data, file, label, domain, columns):
    frame = pd.read_csv(shared_data / "tables" / file, sep="\t" if "tsv" in file else ",")
    frame.drop(columns="id", errors="ignore").to_parquet(path := Path("real.parquet"))
    assert alarms(opened(path=path, label=label, domain=domain, columns=columns)) == {}
