import pytest

from tests.helpers import made_up_result, plan_of
from tests.report.test_breakdowns import fill_with
from tests.report.test_tables import cells

GRID = "[hparams]\nmmd_gamma = [1, 2]"


def result_of(run):
    """Later candidates validate better, and the target's score tells which one was chosen."""
    rank = 10 * run.candidate + run.spec.hparams.get("mmd_gamma", 0)
    correct = {"west/out": [rank], "north/in": [rank + 2 * run.spec.trial]}
    return made_up_result(run, correct, steps=[12])


@pytest.mark.parametrize("select", ["per-trial", "across-trials"])
def test_the_complete_part_of_a_sweep_is_the_table_of_a_smaller_one(store, dgbench, select):
    keys = {"algorithms": ["ERM", "CORAL"], "select": select}
    fill_with(store, plan_of(GRID, **keys, trials=2, candidates=2), result_of)
    smaller = dgbench("table", "toy").stdout
    assert [row[1] for row in cells(smaller)[1:]] == ["11.0 ± 1.0", "13.0 ± 1.0"]
    store.sweeps.save(plan_of(GRID, **keys, trials=3, candidates=4))
    assert [row[1] for row in cells(dgbench("table", "toy").stdout)[1:]] == ["–", "–"]
    assert dgbench("table", "toy", "--trials", 2, "--candidates", 2).stdout == smaller


@pytest.mark.parametrize("noun", ["trial", "candidate"])
def test_more_than_the_sweep_has_is_refused(store, dgbench, noun):
    fill_with(store, plan_of(), result_of)
    assert f"toy has only 1 {noun}" in dgbench("table", "toy", f"--{noun}s", 2, exits=2).stderr
