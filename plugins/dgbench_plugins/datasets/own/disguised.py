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
    r"\b(day|dt|time|timestamp|when|month|visit|seen|start|end|admi(tted|ssion)|discharged?"
    r"|created|updated|onset)$|\w (at|on)$"
)
_POSTCODE = re.compile(r"\b(zip|zipcode|post ?code|postal|postalcode|plz|fips)\d?( code)?$")
#: Excel's numbers for 2000 and 2035. Few quantities stay within so narrow a range.
_RECENT = 36_526, 49_310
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
        if is_whole and (is_postcode or position in columns.zero_padded):
            codes.append(name)
        elif _are_serial_numbers(values, words, is_whole):
            days.append(name)
    if days:
        text = (
            f"Inputs that look like dates saved as Excel's serial numbers: {dg.listing(days, 8)}. "
            "They are read as numbers. Leave them out with `drop`, or make domains of one with "
            f"`domain` and `period`. {_SILENCE}"
        )
        yield dg.Finding("serial-dates", text, serious=True)
    if codes:
        text = (
            f"Inputs that look like postcodes or other codes: {dg.listing(codes, 8)}. They are "
            f"read as numbers. List them in `categorical` or `drop`. {_SILENCE}"
        )
        yield dg.Finding("numeric-codes", text, serious=True)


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
