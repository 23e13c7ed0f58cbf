import numpy as np
import pytest
import torch

import dgbench as dg
from dgbench_plugins.datasets.own.arrays import Arrays
from dgbench_plugins.datasets.own.encoder import Encoder
from dgbench_plugins.datasets.own.ranges import far_features, far_values, seen_in_training
from tests.helpers import plan_of, train_into
from tests.own_files import sweep_keys, visits

both_kinds_of_model = pytest.mark.parametrize("has_ranges", [True, False])


def warnings_of(training, new, has_ranges):
    saved = Encoder.fit(torch.tensor(training, dtype=torch.float32)[:, None], [False]).to_json()
    [seen] = seen_in_training(saved if has_ranges else {"scaling": saved["scaling"]})
    return list(far_values("age", np.asarray(new, np.float32), seen))


def test_predict_names_a_column_in_other_units(dgbench, store):
    (frame := visits()).to_csv("visits.csv", index=False)
    train_into(store, plan_of(**sweep_keys(algorithms=["ERM"], trials=1, candidates=1, steps=10)))
    dgbench("export", "toy", "--target", "NA")
    assert "far from" not in dgbench("predict", "toy.safetensors", "visits.csv").stderr
    (in_days := frame.assign(age=frame.age * 365)).to_csv("days.csv", index=False)
    said = dgbench("predict", "toy.safetensors", "days.csv").stderr
    assert "age is far from what training saw (20 to 89) in 240 of 240 values" in said
    assert said.count("far from") == 1
    with pytest.warns(UserWarning, match="age is far"):
        dg.load_model("toy.safetensors").predict(in_days[1:2])


@both_kinds_of_model
@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize(("trained_in", "given_in"), [(1, 365), (1, 12), (365, 1)])
def test_other_units_are_noticed(has_ranges, rows, trained_in, given_in):
    ages = np.random.default_rng(0).normal(55, 9, 500)
    assert warnings_of(ages * trained_in, ages[:rows] * given_in, has_ranges)


@both_kinds_of_model
def test_one_mark_for_a_missing_value_is_noticed(has_ranges):
    [text] = warnings_of(np.arange(20, 90), [40, 50, np.nan, 60, 70, 80, -999], has_ranges)
    assert "1 of 6 values, such as -999" in text


@both_kinds_of_model
def test_ordinary_new_sites_rarely_get_a_warning(has_ranges):
    random = np.random.default_rng(0)
    kinds = [
        lambda n, shift: random.normal(50 + 10 * shift, 10, n),
        lambda n, shift: random.normal(shift, 1, n),
        lambda n, shift: random.lognormal(shift / 2, 0.8, n),
        lambda n, shift: random.poisson(0.3 + abs(shift), n),
        lambda n, shift: random.random(n) < 0.002 + abs(shift) / 10,
    ]
    alarms = [
        warnings_of(draw(1000, 0), draw(rows, random.normal()), has_ranges)
        for draw in kinds
        for rows in (1, 200)
        for _ in range(20)
    ]
    assert sum(map(bool, alarms)) <= 4


def test_arrays_are_checked_by_channel():
    x = torch.randn(50, 3, 8, generator=torch.Generator().manual_seed(0))
    scaling = dg.Scaling.standardizing(x).to_json()
    assert far_features(x.numpy(), scaling) == []
    x[:, 1] *= 1000
    read = Arrays.read_inputs(x.numpy(), {"scaling": scaling, "channels": "first"}, {})
    assert [text.split(" is ")[0] for text in read.warnings] == ["channel 1"]
