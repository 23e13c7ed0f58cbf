"""Input columns that may not be what they seem."""

import numpy as np
import pytest

from tests.own_files import opened
from tests.plugins.own.reading import kinds, with_columns


def test_dates_and_codes_among_the_numbers_are_named():
    random = np.random.default_rng(0)
    columns = {
        "AdmitDate": random.integers(15_000, 45_000, 240),
        "t0": 38169 + np.arange(240),
        "area": random.choice(["02139", "10001"], 240),
        "ZIP code": random.choice([2139, 10001], 240),
    }
    dataset = with_columns(**columns)
    assert "numbers: AdmitDate, t0." in kinds(dataset)["serial-dates"].text
    assert "codes: area, ZIP code." in kinds(dataset)["numeric-codes"].text
    declared = opened(numeric=list(columns))
    assert not kinds(declared).keys() & {"serial-dates", "numeric-codes"}
    assert declared.fingerprint(0) == dataset.fingerprint(0)


def test_quantities_are_not_taken_for_dates_or_codes():
    random = np.random.default_rng(0)
    columns = {
        "salary": random.integers(26_000, 59_000, 240),
        "age in days": random.integers(10_000, 30_000, 240),
        "reaction time": random.integers(200, 40_000, 240),
        "candidate": random.integers(10_000, 50_000, 240),
        "month": random.choice(["01", "07", "12"], 240),
        "pulse": random.choice(["072", "101"], 240),
        "zip": random.integers(0, 2, 240),
    }
    assert not kinds(with_columns(**columns)).keys() & {"serial-dates", "numeric-codes"}


@pytest.mark.parametrize(("rows", "serious"), [(1, False), (80, True)])
def test_categories_that_differ_in_case_are_kept_apart_and_named(rows, serious):
    dataset = with_columns(doctor=["Macdonald"] * rows + ["MacDonald"] * (240 - rows))
    finding = kinds(dataset)["letter-case"]
    assert finding.serious == serious
    assert ("'Macdonald'" in finding.private, "Macdonald" in finding.text) == (True, False)
    assert dataset.fingerprint(0) == opened(letter_case="keep").fingerprint(0)
    assert dataset.fingerprint(0) != opened(letter_case="ignore").fingerprint(0)
