"""Domains from several columns or from dates, and their order in time."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dgbench as dg
from dgbench_plugins.datasets.own import dates
from dgbench_plugins.datasets.own.time_order import ranks_in_time
from tests.helpers import plan_of
from tests.own_files import VISITS, opened, sweep_keys, visits
from tests.plugins.own.reading import in_memory, with_columns

DAYS = pd.date_range("2004-07-01", periods=240, freq="2D")
BY_QUARTER = {"domain": "seen", "period": "quarter"}
SPELLINGS = [
    *("%Y-%m-%d", "%Y/%m/%d %H:%M", "%Y-%m-%dT23:59:59+02:00", "%Y%m%d", "%Y年%m月%d日"),
    *("%d.%m.%Y", "%m/%d/%Y %I:%M %p", "%m/%d/%y", "%d-%b-%y", "%d%b%Y:00:00:00", "%d%m%Y"),
    *("%A, %B %d, %Y", "%dth of %B %Y", "%b %Y", "%m/%Y", "%Y-%m", "%Y%m"),
]


@pytest.mark.parametrize("period", ["year", "quarter", "month"])
def test_periods_are_those_of_pandas(period):
    dataset = with_columns(BY_QUARTER | {"period": period}, seen=DAYS)
    expected = DAYS.to_period(period[0].upper()).astype(str).value_counts().sort_index()
    sizes = [(name, len(dataset.examples(name, 0).y)) for name in dataset.in_time_order()]
    assert sizes == list(expected.items())


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_date_may_be_spelt_in_any_way(spelling):
    months = dates.periods(list(DAYS.strftime(spelling)), "month", None, str)
    assert months == list(DAYS.strftime("%Y-%m"))


@given(st.dates(date(1970, 1, 1), date(2060, 1, 1)))
def test_serial_numbers_count_as_excel_does(day):
    serial = 38169 + (day - date(2004, 7, 1)).days
    [when] = set(dates.readings(f"{serial}.75").values())
    assert (when.year, when.month, when.day) == (day.year, day.month, day.day)


def test_months_in_other_languages():
    texts = ["3. März 2004", "1er juillet 2004", "2 juin 2004", "5 de enero de 2004", "9 Okt. 2004"]
    assert [name[-2:] for name in dates.periods(texts, "month", None, str)] == [
        *("03", "07", "06", "01", "10")
    ]


def test_typed_dates_give_the_ids_of_their_csv():
    clean = with_columns(BY_QUARTER, seen=DAYS).fingerprint(0)
    frame = visits().assign(seen=DAYS)
    frame.to_excel("v.xlsx")
    # Shortly after midnight in Tokyo, it is still the day before in UTC.
    frame.assign(seen=DAYS.tz_localize("Asia/Tokyo")).to_parquet("v.parquet")
    assert opened(path="v.xlsx", **BY_QUARTER).fingerprint(0) == clean
    assert opened(path="v.parquet", **BY_QUARTER).fingerprint(0) == clean
    assert in_memory(frame, **BY_QUARTER).fingerprint(0) == clean


@pytest.mark.parametrize("shift", ["0h", "90min"])
@pytest.mark.parametrize("options", [{}, {"domain": "seen"}, {"categorical": ["seen"]}])
def test_a_data_frames_dates_are_spelt_as_in_its_csv(shift, options):
    seen = DAYS[np.arange(240) // 60] + pd.Timedelta(shift)
    saved = with_columns(options, seen=seen)
    assert in_memory(visits().assign(seen=seen), **options).fingerprint(0) == saved.fingerprint(0)


def test_day_and_month_are_asked_for_only_where_it_matters():
    seen = np.tile(["01/02/2004", "03/04/2004", "05/06/2005"], 80)
    assert with_columns(BY_QUARTER | {"period": "year"}, seen=seen).domains == ("2004", "2005")
    message = '\'03/04/2004\' on line 3.*"day-first" for 2004Q2 or "month-first" for 2004Q1'
    with pytest.raises(dg.InputError, match=message):
        opened(**BY_QUARTER)
    assert opened(**BY_QUARTER, date_order="month-first").domains == ("2004Q1", "2005Q2")
    assert opened(**BY_QUARTER, date_order="day-first").domains == ("2004Q1", "2004Q2", "2005Q2")


def test_each_file_has_its_own_order_of_day_and_month():
    clean = with_columns(BY_QUARTER, seen=DAYS)
    visits().assign(seen=DAYS.strftime("%d/%m/%Y"))[:99].to_csv("a.txt")
    visits().assign(seen=DAYS.strftime("%m/%d/%Y"))[99:].to_csv("b.txt")
    assert opened(path="*.txt", **BY_QUARTER).fingerprint(0) == clean.fingerprint(0)


@pytest.mark.parametrize(
    ("seen", "options", "message"),
    [
        (["2004-07-01", "2004-02-30"], {}, "'2004-02-30' on line 3, which is not a date"),
        (["13/01/2004", "01/13/2004"], {}, "not day-first, as the dates above it are"),
        (["13/01/2004"], {"date_order": "month-first"}, "not month-first, as `date_order` says"),
        (["2004", "2005"], {}, "names no quarter"),
        (["2004-07-01", "NA"], {}, "the domain is empty on line 3"),
        (["a", "b"], {"domain": ["site", "seen"]}, "no column of `domain` holds them"),
        (DAYS, {"period": None}, 'a single example.*set period = "year"'),
    ],
)
def test_a_wrong_date_is_named(seen, options, message):
    with pytest.raises(dg.InputError, match=message):
        with_columns(BY_QUARTER | options, seen=np.resize(seen, 240))


def test_domains_from_several_columns():
    columns = {"yr": np.arange(240) // 120, "season": np.array([10, 9])[np.arange(240) % 2]}
    dataset = with_columns({"domain": ["yr", "season"]}, **columns)
    assert dataset.in_time_order() == tuple(f"yr {y} season {s}" for y in (0, 1) for s in (9, 10))
    assert dataset.examples("yr 1 season 9", 0).names.tolist() == list(range(123, 242, 2))
    assert dataset.input_shape == (5,)
    assert opened(domain=["season", "yr"]).in_time_order()[:2] == (
        "season 9 yr 0",
        "season 10 yr 0",
    )
    named = with_columns({"domain": ["month", "y"]}, y=DAYS.year, month=DAYS.month_name())
    assert named.in_time_order()[5:7] == ("December 2004", "January 2005")


@pytest.mark.parametrize("domain", [["ward", "seen"], ["seen", "ward"]])
def test_a_place_and_a_time_have_no_order(domain):
    options = {"domain": domain, "period": "year"}
    dataset = with_columns(options, seen=DAYS, ward=2001 + np.arange(240) % 2 * 999)
    assert len(dataset.domains) == 4
    with pytest.raises(dg.InputError, match="List them in the dataset's `domains`"):
        dataset.in_time_order()


@pytest.mark.parametrize(
    "names",
    [
        "-2|-1|0.25|0.5|10",
        "week 2|Week 10",
        "day -2|day -1|day 1",
        "2004Q4|2005Q1",
        "Q4 2004|Q1 2005",
        "11/2004|03/2005",
        "11.2004|3.2005",
        "Dec 2004|Apr 2005",
        "31.01.2004|01.02.2004",
        "2004-W9|2004-W10|2005-W1",
        "2004-07-01 09:00|2004-07-01 10:00",
    ],
)
def test_names_that_show_their_order(names):
    ranks = ranks_in_time(sorted(names.split("|"), reverse=True))
    assert "|".join(sorted(ranks, key=ranks.get)) == names


@pytest.mark.parametrize(
    "names",
    [
        "Oslo|Lima",
        "Nov|Jan",
        "01/02/2004|02/01/2004",
        "12/04|01/05",
        "week 52 2004|week 1 2005",
        "v1.9|v1.10",
        "2004.9|2004.10",
        "1|01",
    ],
)
def test_names_that_do_not(names):
    assert ranks_in_time(names.split("|")) is None


def test_the_option_domains_gives_the_order_and_changes_no_id():
    dataset = with_columns({"domains": ["zürich", "NA", "Oslo"]})
    assert dataset.in_time_order() == ("Zürich", "NA", "Oslo")
    assert dataset.fingerprint(0) == opened().fingerprint(0)


def test_a_quarter_trains_on_earlier_ones_only():
    with_columns(seen=DAYS.strftime("%d.%m.%Y"))
    plan = plan_of(**sweep_keys(VISITS | BY_QUARTER, hold_out="later", targets=["2005Q1"]))
    assert list(next(plan.runs()).roles.sources) == ["2004Q3", "2004Q4"]
