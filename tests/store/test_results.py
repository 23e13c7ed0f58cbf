import json
import math
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from dgbench import InputError
from dgbench.store import Store
from dgbench.store.results import Failure, Result
from tests.helpers import ROOT, plan_of, train_into


def result_of(values):
    return Result(
        state="done",
        spec={},
        provenance={},
        steps=list(range(values.shape[1])),
        splits=[(f"é\u2028{number}", "out") for number in range(len(values))],
        sums={"loss": values, "examples": np.ones_like(values)},
        log=[{"penalty": math.inf}],
    )


SAMPLE = result_of(np.arange(12.0).reshape(2, 3, 2) / 7).encode()


@given(arrays(np.float64, array_shapes(min_dims=3, max_dims=3, min_side=0, max_side=4)))
def test_sums_come_back_bit_for_bit_from_strict_json(values):
    content = result_of(values).encode()
    for line in content.splitlines():
        json.loads(line, parse_constant=pytest.fail)
    decoded = Result.decode(content)
    expected = np.where(np.isfinite(values), values, np.nan)
    np.testing.assert_array_equal(decoded.sums["loss"], expected, strict=True)
    assert decoded.splits == result_of(values).splits


@given(st.integers(0, len(SAMPLE) - 2))
def test_a_file_that_is_cut_short_or_altered_is_noticed(position):
    altered = SAMPLE[:position] + bytes([SAMPLE[position] ^ 1]) + SAMPLE[position + 1 :]
    for content in (SAMPLE[:position], altered):
        with pytest.raises(ValueError):  # noqa: PT011
            Result.decode(content)


def test_line_endings_changed_by_a_copy_do_no_harm():
    assert Result.decode(SAMPLE.replace(b"\n", b"\r\n")).steps == [0, 1, 2]


def test_in_stores_that_were_copied_together_a_result_beats_a_failure(dgbench):
    both = plan_of(trials=2)
    train_into(Store("whole"), both)
    train_into(Store("here"), plan_of(trials=1))
    with Store("here").claims.acquire(list(both.runs())[1].id) as claim:
        claim.fail(Failure(error="no", traceback="", provenance={}))
    shutil.copytree("whole", "here", dirs_exist_ok=True)
    shutil.move("here", "moved")
    assert list(Store("moved").runs.states().values()) == ["done", "done"]
    tables = [dgbench("table", "toy", "--store", name).stdout for name in ("moved", "whole")]
    assert tables[0] == tables[1]


def test_a_store_from_a_later_release_is_refused(store):
    store.create()
    (store.root / "format.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match=r"format 2.*upgrade"):
        Store()


def test_a_store_written_in_format_1_still_opens_whole(dgbench):
    """Never regenerate this store: it stands for the ones that users have."""
    fixture = ROOT / "tests/store/format-1"
    shutil.copytree(fixture / "store", "old")
    table = dgbench("table", "kept", "--store", "old", "--format", "csv")
    assert table.stdout == (fixture / "table.csv").read_text()
    status = dgbench.json("sweep", "status", "kept", "--store", "old")
    assert (status["done"], status["diverged"], status["total"]) == (4, 2, 4)
    replanned = dgbench.json("sweep", "plan", "kept", "--store", "old")
    assert [run["state"] for run in replanned] == ["done", "diverged"] * 2
