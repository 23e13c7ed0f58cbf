"""Finding inputs that are read as numbers, but hold dates or codes."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import dgbench as dg
from dgbench_plugins.datasets.own.columns import Columns
from dgbench_plugins.datasets.own.dates import SERIAL_NUMBERS
from dgbench_plugins.datasets.own.table_files import Cells

#: Words in a column's name.
_DATE = re.compile(r"\b(\w*(?<!candi)(?<!up)date|\w*datum|fecha|dob|birthday|born)\b")
_MOMENT = re.compile(
    r"\b(day|dt|time|timestamp|ts|epoch|when|month|visit|seen|start|end|admi(tted|ssion)|discharged?"
    r"|created|updated|onset)$|\w (at|on)$"
)
_POSTCODE = re.compile(r"\b(zip|zipcode|post ?code|postal|postalcode|plz|fips)\d?( code)?$")
#: Excel's numbers for 2000 and 2035. Few quantities stay within so narrow a range.
_RECENT = 36_526, 49_310
#: Unix times in 1985 and 2039.
_UNIX = 5e8, 2.2e9
_DATE_DIGITS = (1e4, np.inf), (100, 100), (1, 100)
_FEWEST_DAYS = 10
_SILENCE = "If they are quantities, list them in `numeric`."


def disguised_numbers(
    cells: Cells, columns: Columns, positions: Iterable[int]
) -> Iterator[dg.Finding]:
    days, codes = [], []
    for position in positions:
        name, values = cells.header[position], columns.numbers[position][columns.rows]
        if not len(values := values[np.isfinite(values)]):
            continue
        words = " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name))).lower()
        is_whole = bool((values == values.round()).all())
        is_postcode = _POSTCODE.search(words) and np.median(values) >= 100
        is_category = position in cells.unordered and len(np.unique(values)) > 2
        if is_category or (is_whole and (is_postcode or position in columns.zero_padded)):
            codes.append(name)
        elif _are_dates(values, words, is_whole):
            days.append(name)
    if days:
        text = (
            f"Inputs that look like dates saved as numbers: {dg.listing(days, 8)}. Leave them out "
            f"with `drop`, or make domains of one with `domain` and `period`. {_SILENCE}"
        )
        yield dg.Finding("serial-dates", text, serious=True)
    if codes:
        text = (
            f"Inputs that look like postcodes or other codes: {dg.listing(codes, 8)}. They are "
            f"read as numbers. List them in `categorical` or `drop`. {_SILENCE}"
        )
        yield dg.Finding("numeric-codes", text, serious=True)


def _are_dates(values: NDArray[Any], words: str, is_whole: bool) -> bool:
    # An empty date is often saved as 0.
    if 2 * len(dates := values[values > 0]) <= len(values):
        return False
    return (
        _are_serial_numbers(dates, words, is_whole)
        or _are_run_together(dates)
        or _are_unix_times(dates, words)
    )


def _are_run_together(values: NDArray[Any]) -> bool:
    """As 20040731 is. In 32 bits, its day may be off by one."""
    year, month, day = (values.astype(float) // unit % size for unit, size in _DATE_DIGITS)
    fits = (year >= 1900) & (year < 2100) & (month >= 1) & (month <= 12) & (day <= 32)
    return bool(fits.all() and len(np.unique(values)) >= _FEWEST_DAYS)


def _are_unix_times(values: NDArray[Any], words: str) -> bool:
    """In seconds, or in thousandths, millionths or billionths of one."""
    low, high = values.min(), values.max()
    fits = any(_UNIX[0] * unit <= low and high < _UNIX[1] * unit for unit in (1, 1e3, 1e6, 1e9))
    return fits and bool(_DATE.search(words) or _MOMENT.search(words))


def _are_serial_numbers(values: NDArray[Any], words: str, is_whole: bool) -> bool:
    low, high = values.min(), values.max()
    if high >= SERIAL_NUMBERS.stop or high < 10_000:
        return False
    if _DATE.search(words):
        return bool(np.median(values) >= 10_000)
    if _MOMENT.search(words):
        return bool(low >= SERIAL_NUMBERS.start)
    is_recent = is_whole and _RECENT[0] <= low and high < _RECENT[1]
    return bool(is_recent and len(np.unique(values)) >= _FEWEST_DAYS)
