"""What `data describe` says of a table's columns, and that its advice works."""

import re
import tomllib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from sklearn.metrics import r2_score

from dgbench.dependence import Dependence
from dgbench.planning.inspection import findings
from dgbench_plugins.datasets.own.class_overlap import unshared_classes
from dgbench_plugins.datasets.own.findings import ReadTable, column_findings
from dgbench_plugins.datasets.own.findings.ids import names_a_unit
from tests.helpers import finish, trainer_of, write_sweep
from tests.own_files import VISITS, opened, sweep_keys, visits
from tests.plugins.own.findings import simulation

FOUR_SITES = simulation.LAYOUTS["4 sites of 100 to 300 rows"]


def found_in(frame, **options):
    frame.to_csv("visits.csv", index=False)
    return {each.kind: each for each in opened(**options).findings()}


def patients(ids, each=5):
    """Each has their own measurements, and a label by chance."""
    random = np.random.default_rng(0)
    people = pd.DataFrame(random.normal(size=(len(ids), 6)), columns=list("abcdef")).assign(
        who=ids,
        site=np.arange(len(ids)) % 3,
        diagnosis=random.choice(["ill", "healthy"], len(ids)),
    )
    rows = people.loc[people.index.repeat(each)]
    return rows.assign(a=rows.a + random.normal(0, 0.01, len(rows)))


def test_sound_tables_seldom_get_a_finding():
    tally = sum(
        (simulation.false_alarms(each, 0.3, 6) for each in list(simulation.LAYOUTS.values())[:3]),
        start=simulation.Counter(),
    )
    assert tally["any"] <= 1


@pytest.mark.parametrize("fault", simulation.FAULTS)
def test_a_planted_fault_is_named(fault):
    assert simulation.detections(fault, FOUR_SITES, 0.3, 2) >= 1


def test_other_units_are_told_from_an_honest_shift():
    frame = visits().assign(weight=np.random.default_rng(1).normal(75, 10, 240))
    oslo = frame.site == "Oslo"
    assert "other-units" not in found_in(frame.assign(weight=frame.weight + 90 * oslo))
    found = found_in(frame.assign(weight=frame.weight * np.where(oslo, 2.2046, 1)))["other-units"]
    assert re.search(r"weight in Oslo \(about 16\d, against 7.* kg and lb\)", found.text)
    assert found.serious


def test_the_advice_for_stand_ins_can_be_pasted():
    frame = visits()
    frame.loc[::9, "blood pressure"], frame.loc[::11, "age"] = -999, 999
    frame["chol"] = np.random.default_rng(1).normal(240, 40, 240).round() * (frame.site != "NA")
    found, marks = found_in(frame), {}
    assert "age (999 in 22 rows), blood pressure (-999 in 27 rows)" in found["missing-marks"].text
    assert "chol (0 in NA)" in found["constant-measurements"].text
    for kind in ("missing-marks", "constant-measurements", "zeros"):
        marks |= tomllib.loads(found[kind].private.partition(" set ")[2])["missing"]
    assert marks == {"age": [999], "blood pressure": [-999], "chol": [0]}
    assert found_in(frame, missing=marks).keys() == {
        *("lacking-columns", "missing-values", "categories")
    }


def test_gaps_that_tell_the_class_are_named_unless_the_site_explains_them():
    frame = visits(600)
    is_ill, some = frame.diagnosis == "ill", np.arange(600) % 4 == 0
    gaps = frame.assign(drug=np.where(is_ill & some, "x", ""), exam=frame.cost.mask(~is_ill & some))
    text = found_in(gaps)["one-class-columns"].text
    assert "drug (filled only for 'ill'), exam (empty only for 'healthy')" in text
    frame.loc[frame.site == "Oslo", "diagnosis"] = "ill"
    assert "one-class-columns" not in found_in(frame.assign(x=frame.age[frame.site == "Oslo"]))


def test_a_rare_class_of_one_site_is_named_unless_chance_explains_it():
    def found(examples):
        usual = np.arange(2000) % 2
        labels = {"A": np.append(usual, [2] * examples), "B": usual, "C": usual}
        return [(f.serious, f.text) for f in unshared_classes(labels, "xyz")]

    [(is_serious, text)] = found(12)
    assert ("A ('z'; 12 examples)" in text, is_serious, found(3)) == (True, False, [])


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        ("patient_id", "{}"),
        ("Patient No.", "p{}"),
        ("MRN", "4400{:03}00"),
        ("household_id", "{}"),
        ("case_id", "{}"),
        ("Fall", "F-{:04}"),
        ("kunde", "{0}x{0}"),
        ("osoba", "{}"),
    ],
)
def test_an_id_that_repeats_gets_the_advice_group(name, spelling):
    frame = patients([spelling.format(i) for i in range(90)]).rename(columns={"who": name})
    found = found_in(frame.assign(visit_id=np.arange(450)))
    assert f'group = "{name}"' in found["repeating-id"].text
    assert "free text: visit_id. If" in found["id-columns"].text
    assert "gives-away-label" not in found
    assert not any(each.serious for each in found_in(frame, group=name).values())


@pytest.mark.parametrize("name", ["USUBJID", "subject#", "ptid", "id_patient", "customerKey"])
def test_names_of_units(name):
    assert names_a_unit(name)


@pytest.mark.parametrize("name", ["patient_age", "num_patients", "users", "paid", "user_count"])
def test_names_of_other_things(name):
    assert not names_a_unit(name)


def test_with_the_advice_random_labels_validate_at_chance_and_with_drop_they_do_not():
    frame = patients(np.arange(300)).rename(columns={"who": "patient_id"})

    def validation(**option):
        frame.to_csv("visits.csv", index=False)
        keys = sweep_keys(VISITS | option, algorithms=["RandomForest"], targets=["0"])
        sums = finish(trainer_of(**keys)).by_split()
        right, rows = (sum(sums[d, "out"][k].sum() for d in "12") for k in ("correct", "examples"))
        return right / rows

    assert validation(drop=["patient_id"]) > 0.95
    assert "group = " in found_in(frame, drop=["patient_id"])["repeating-id-left-out"].text
    assert abs(validation(group="patient_id") - 0.5) < 3 * 0.5 / 40**0.5  # of 40 patients


def test_codes_and_ids_of_whole_domains_are_no_groups():
    frame = visits(600).assign(site=np.arange(600) % 30, ward_type_id=np.arange(600) // 7 % 4)
    found = found_in(frame.assign(hospital_id=frame.site + 100))
    assert "repeating-id" not in found
    assert "ward_type_id" in found["numbered-codes"].text


def test_a_regression_is_described(dgbench):
    frame = visits().assign(extra=np.random.default_rng(1).uniform(500, 9000, 240).round(2))
    frame = frame.assign(bill=frame.cost + frame.extra, log=np.log(frame.cost + frame.extra))
    frame.to_csv("visits.csv", index=False)
    options = VISITS | {"task": "regression", "label": "bill", "drop": ["diagnosis"]}
    described = dgbench.json("data", "describe", write_sweep(**sweep_keys(options)))
    by_site = frame.groupby("site").bill
    expected = by_site.agg(["size", "mean", "std", "min", "median", "max"]).loc["Oslo"]
    assert list(described["labels"]["Oslo"].values()) == pytest.approx(expected.tolist())
    between = r2_score(frame.bill, by_site.transform("mean"))
    assert described["dependence"]["variance_between"] == pytest.approx(between)
    assert "the sum of these columns: cost, extra." in described["findings"]["sum-is-label"]
    assert re.search(r"label: log \(R² [\d.]+\)\.", described["findings"]["gives-away-label"])
    assert [tuple(each.values())[:3] for each in described["columns"]][::2] == [
        ("site", "domain", "category"),
        ("blood pressure", "input", "number"),
        ("smoker", "input", "category"),
        ("extra", "input", "number"),
        ("log", "input", "number"),
    ]
    lines = [
        " ".join(s.split()) for s in dgbench("data", "describe", "toy.toml").stdout.split("\n")
    ]
    assert {"diagnosis left out in `drop`", "age input number 20 to 89"} < set(lines)
    assert "domain examples mean sd least median most" in lines


def test_copies_are_found_in_a_regression():
    frame = visits().drop(columns="diagnosis").assign(days=np.arange(240) / 7)
    oslo = frame[frame.site == "Oslo"]
    pd.concat([frame, oslo.assign(site="Lima"), oslo[:20].assign(days=0.25)]).to_csv("visits.csv")
    dataset = opened(task="regression", label="days")
    found = {each.kind: each for each in findings(dataset, 0, {"Oslo": {"days": 1}})}
    assert "Lima and Oslo (80)" in found["duplicates"].text
    assert "The labels are 0, 0.25, 0.428571" in found["conflicting-labels"].text


def test_a_numeric_label_depends_on_the_domain_through_its_fifths():
    found = Dependence.of_numbers([np.arange(50.0), np.arange(50.0, 100)])
    assert found.entropy_given_class == pytest.approx(stats.entropy([1, 1]) / 5)


@pytest.mark.filterwarnings("error")
@settings(max_examples=25)
@given(
    arrays("f4", (40, 3), elements=st.sampled_from([0, 1, -999, 2.0**127, 2.0**-99, 2.5, np.nan])),
    arrays(int, 40, elements=st.integers(0, 2)),
    st.integers(2, 38),
    st.booleans(),
)
def test_odd_tables_raise_nothing(x, y, first, is_regression):
    table = ReadTable(
        x=x,
        levels=dict.fromkeys(["a", "temp", "user_id"]),
        spans={"A": slice(0, first), "B": slice(first, 40)},
        y=y.astype(float) if is_regression else y,
        classes="xyz",
        is_regression=is_regression,
        groups=None,
    )
    kinds = [each.kind for each in column_findings(table)]
    assert len(set(kinds)) == len(kinds)  # they are the keys of the JSON
