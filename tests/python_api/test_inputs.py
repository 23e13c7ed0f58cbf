"""What a dict may hold, and that it means the same as a sweep file."""

import random
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dgbench as dg
from dgbench.planning.sweep_dict import as_overrides
from dgbench.planning.sweep_file import with_overrides
from dgbench_plugins.algorithms.aflac import AFLACAbl
from tests.helpers import plan_of, write_sweep
from tests.own_files import VISITS, image_tree, sweep_keys, visits
from tests.python_api.conftest import clinics


def ids(sweep, **keywords):
    return list(dg.plan_sweep(sweep, **keywords).run)


def ids_from_file(dataset=VISITS, **keys):
    keys = {"targets": ["Oslo"], "steps": 10, "eval_every": None} | keys
    return [run.id for run in plan_of(**sweep_keys(dataset, **keys)).runs()]


@pytest.mark.parametrize(
    "retyped",
    [
        lambda frame: frame,
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype({"site": "category", "smoker": "category", "age": "int8"}),
        lambda frame: frame.set_axis(frame.index[::-1] * 3).iloc[:, ::-1],
        lambda frame: {name: column.to_numpy() for name, column in frame.items()},
        lambda frame: frame.to_dict("list"),
    ],
)
def test_a_dataframe_has_the_runs_of_its_csv(retyped):
    visits().to_csv("visits.csv", index=False)
    assert ids(clinics(data=retyped(visits()))) == ids_from_file()


@pytest.mark.parametrize(
    "column",
    [
        lambda age: pd.cut(age, 3),
        lambda age: pd.arrays.SparseArray(age % 2),
        lambda age: pd.Categorical([each % 5 or "none" for each in age]),
        lambda age: pd.PeriodIndex([f"2020Q{1 + each % 4}" for each in age], freq="Q"),
    ],
)
def test_so_has_one_with_a_column_that_only_pandas_has(column):
    frame = visits().assign(extra=column(visits().age))
    frame.to_csv("visits.csv", index=False)
    assert ids(clinics(data=frame)) == ids_from_file()


def test_masked_values_are_missing_values():
    def runs_with(x):
        data = {"x": x, "y": visits().diagnosis, "domain": visits().site, "group": None}
        return ids(clinics(dataset={"clinics": {"kind": "arrays", "data": data}}))

    age = visits()[["age"]].to_numpy()
    assert runs_with(np.ma.masked_greater(age, 50)) == runs_with(np.where(age > 50, np.nan, age))


def test_an_edited_dataframe_has_other_runs():
    edited = visits()
    edited.loc[5, "age"] += 1
    assert ids(clinics(data=edited)) != ids(clinics())


def test_arrays_have_the_runs_of_their_npz_file():
    frame = visits()
    x = frame[["age", "cost"]].to_numpy()
    np.savez("a.npz", x=x, y=frame.diagnosis.to_numpy(str), domain=frame.site.to_numpy(str))
    data = {"x": torch.tensor(x, requires_grad=True), "y": frame.diagnosis, "domain": [*frame.site]}
    sweep = clinics(dataset={"clinics": {"kind": "arrays", "data": data}})
    assert ids(sweep) == ids_from_file({"kind": "arrays", "path": "a.npz"})


def test_a_dataframes_image_paths_start_from_the_working_folder():
    files = sorted(image_tree().rglob("*.png"))
    frame = pd.DataFrame([(f.parts[1], f.parts[2], f) for f in files], columns=["at", "is", "file"])
    frame.to_csv("photos.csv", index=False)
    options = {"kind": "table", "label": "is", "domain": "at", "image": "File", "size": 8}
    keys = {"targets": ["day"], "backbone": "mlp"}
    sweep = clinics(dataset={"clinics": options | {"data": frame}}, **keys)
    assert ids(sweep) == ids_from_file(options | {"path": "photos.csv"}, **keys)


def test_python_values_mean_what_their_toml_does():
    visits().to_csv("visits.csv", index=False)
    sweep = clinics(
        AFLACAbl,
        dataset={"clinics": VISITS | {"path": Path("visits.csv"), "group": None}},
        targets=("Oslo",),
        candidates=np.int64(2),
        hparams={"lr": dg.LogUniform(1e-4, 1e-2, default=1e-3), AFLACAbl: {"gamma": np.arange(2)}},
    )
    tables = "[hparams]\nlr = {log_uniform = [1e-4, 1e-2], default = 1e-3}\nAFLAC-Abl.gamma=[0, 1]"
    assert ids(sweep) == ids_from_file(algorithms=["AFLAC-Abl"], candidates=2, tables=tables)
    assert ids(sweep, set={"trials": 2})[:4] == ids(sweep, set="trials=1")


_VALUES = st.recursive(
    st.booleans() | st.integers(-9, 9) | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(_VALUES)
def test_any_value_in_set_arrives_unchanged(value):
    assert with_overrides({}, as_overrides({"a.b": value})) == {"a": {"b": value}}


def test_planning_lists_the_runs_and_leaves_no_trace(store, capsys):
    write_sweep(trials=2, rules=["training-domain", "leave-one-domain-out"])
    assert dg.plan_sweep("toy.toml").extra_for.value_counts().to_dict() == {
        "": 2,
        "leave-one-domain-out": 6,
    }
    runs = dg.plan_sweep(clinics(hparams={"lr": [0.1, 0.2]}))
    assert runs[["held_out", "state", "hparams.lr"]].to_numpy().tolist() == [
        ["Oslo", "pending", 0.1],
        ["Oslo", "pending", 0.2],
    ]
    assert not store.root.exists()
    assert capsys.readouterr() == ("", "")


def with_dataset(**options):
    return clinics(dataset={"clinics": clinics()["dataset"]["clinics"] | options})


@pytest.mark.parametrize(
    ("sweep", "keywords", "cause"),
    [
        (with_dataset(label="diagnose"), {}, r"^clinics: datasets: clinics: unknown column"),
        (with_dataset(path="a.csv"), {}, "either `data` or `path`"),
        (with_dataset(kind="tabel"), {}, "Did you mean 'table'"),
        (with_dataset(kind="image-folder"), {}, "cannot take data from memory"),
        (with_dataset(kind="arrays"), {}, "a dict with the arrays x, y and domain"),
        (with_dataset(data={"site": [1, 2], "age": [1]}), {}, "same length"),
        (with_dataset(kind="arrays", data={"y": ["a", None]}), {}, "y has missing values"),
        (clinics(trails=2), {}, "Did you mean 'trials'"),
        (clinics(dict), {}, "algorithms: dict is not a subclass of dgbench.Algorithm"),
        (clinics(print), {}, "algorithms: should be text, a number"),
        (clinics(type("ERM", (dg.Algorithm,), {})), {}, "an installed algorithm is called ERM"),
        (clinics(*(type("A", (dg.Algorithm,), {}) for _ in "12")), {}, "two different"),
        (clinics(), {"name": "quickstart"}, "^name: quickstart is a bundled sweep"),
        (clinics(), {"rerun": "EMR"}, "^rerun: unknown algorithm 'EMR'"),
        (clinics(), {"set": "trials"}, "^clinics: set trials: expected KEY=VALUE"),
        (clinics(), {"set": {"trials": 0}}, "with set=: trials: should be greater"),
        (clinics(), {"workers": 0}, "workers: should be greater"),
        (clinics(), {"on": "cloud"}, "on: should be 'local' or 'slurm'"),
        (clinics(), {"on": "slurm", "device": "cuda"}, 'device="cuda", but the jobs'),
        (clinics(), {"trials": 2}, "trials: Unexpected keyword"),
        (["ERM"], {}, "a file, a name or a dict"),
        ("quikstart", {}, "Did you mean 'quickstart'"),
    ],
)
def test_a_mistake_is_named_in_pythons_words_and_nothing_is_stored(store, sweep, keywords, cause):
    with pytest.raises(dg.InputError, match=cause) as raised:
        dg.launch_sweep(sweep, **keywords)
    assert not re.search(r"--[a-z]|\.parquet", str(raised.value))
    assert not store.root.exists()


@pytest.mark.usefixtures("launch_here")
def test_a_moved_store_keeps_the_data_and_pruning_spares_the_latest(dgbench):
    dg.launch_sweep(clinics(data=visits(120)))
    latest = dg.launch_sweep(clinics()).table()
    shutil.move("results/store", "moved")
    dgbench("store", "prune", "--yes", "--store", "moved")
    assert len(list(Path("moved").rglob("*.parquet"))) == 1
    assert dgbench("sweep", "launch", "clinics", "--store", "moved").stdout == latest
    shutil.move("moved", "again")
    assert "the same score" in dgbench("export", "clinics", "--store", "again").stderr
    dgbench("store", "prune", "--yes", "--forget", "clinics", "--store", "again")
    assert not list(Path("again").rglob("*.parquet"))


@pytest.mark.usefixtures("launch_here")
def test_the_callers_generators_and_threads_are_left_as_they_were():
    def state():
        numbers = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
        return *numbers, random.getstate(), torch.get_num_threads()

    before = state()
    dg.launch_sweep(clinics(threads=torch.get_num_threads() + 1)).export()
    assert state() == before


@pytest.mark.usefixtures("launch_here")
def test_a_file_launched_under_another_name_keeps_that_name(dgbench):
    dg.launch_sweep(write_sweep(), name="second", set={"trials": 2})
    assert "second: 2 runs, 2 done" in dgbench("sweep", "plan", "second").stdout
