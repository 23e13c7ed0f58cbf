"""Dates as people write them, and the years, quarters and months that they fall in."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, timedelta
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias, get_args
from unicodedata import normalize

import dgbench as dg

Period: TypeAlias = Literal["year", "quarter", "month"]
DateOrder: TypeAlias = Literal["day-first", "month-first", "year-first"]

ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)
#: Excel's numbers for the days from 1970 to 2064. Lower ones may be SAS's or Stata's.
SERIAL_NUMBERS = range(25_569, 60_000)
_EXCEL_EPOCH = date(1899, 12, 30)
#: How their names start in English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTHS = (
    *("jan|ene|gen", "feb|f[eé]v", "m[aä]r|mrz|mrt|maa", "a[pbv]r", "ma[iyg]|mei", "jun|juin|giu"),
    *("jul|juil|lug", "aug|ago|ao[uû]", "se[pt]", "o[cktu]t", "nov", "d[eéi][cz]"),
)
_TIME = re.compile(r"(,? (at )?|(?<=\d)[t_:])\d\d?:\d\d.*|(?<=\d{4}) \d\d?\.\d\d.*|t\d{4,6}z?$")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_FILLERS = re.compile(r"(?<=\d)(st|nd|rd|th|er)\b|\b(of|de)\b|[年月日년월일]")
_QUARTER = re.compile(r"(?P<y>\d{4})[-/ _]?q(?P<q>[1-4])|q(?P<q2>[1-4])[-/ _]?(?P<y2>\d{4})")


class When(NamedTuple):
    """What the text leaves open is 0."""

    year: int
    quarter: int = 0
    month: int = 0
    day: int = 0

    def name(self, period: Period) -> str | None:
        if period == "year":
            return str(self.year)
        if period == "quarter":
            return f"{self.year}Q{self.quarter}" if self.quarter else None
        return f"{self.year}-{self.month:02}" if self.month else None


def readings(text: str) -> dict[DateOrder, When]:
    """What `text` means in each order in which it is a date. A time of day is passed over."""
    return _readings(_without_time(text))


def month_number(word: str) -> int | None:
    found = (i for i, start in enumerate(_MONTHS, 1) if re.fullmatch(rf"({start})[^\W\d]*", word))
    return next(found, None)


def periods(
    texts: Sequence[str], period: Period, order: DateOrder | None, where: Callable[[int], str]
) -> list[str]:
    """All of `texts` are in one order. `where` says what and where the one at a position is."""
    days, firsts = list(map(_without_time, texts)), dict[str, int]()
    for i, day in enumerate(days):
        firsts.setdefault(day, i)
    _refuse_year_point_digit(firsts, where)
    orders = [order] if order else list(ORDERS)
    for day, i in firsts.items():
        if not (read := _readings(day)):
            raise dg.InputError(
                f"{where(i)}, which is not a date. Write it as 2004-07-31. To leave such rows out, "
                'list it under this column in `missing`, and set unlabelled = "drop"'
            )
        if not (fitting := [each for each in orders if each in read]):
            cause = "`date_order` says" if order else "the dates above it are"
            raise dg.InputError(f"{where(i)}, which is not {orders[0]}, as {cause}")
        orders = fitting
    names = {}
    for day, i in firsts.items():
        meant = {each: _readings(day)[each].name(period) for each in orders}
        if len(set(meant.values())) > 1:
            choices = " or ".join(f'"{each}" for {name}' for each, name in meant.items())
            raise dg.InputError(f"{where(i)}, which is ambiguous. Set date_order = {choices}")
        if (name := meant[orders[0]]) is None:
            raise dg.InputError(f"{where(i)}, which names no {period}; choose a longer `period`")
        names[day] = name
    return [names[day] for day in days]


def _refuse_year_point_digit(firsts: Mapping[str, int], where: Callable[[int], str]) -> None:
    """Saved as a number, 2004.10 loses its 0. Where one has kept it, they are all text."""
    if not any(re.fullmatch(r"\d{4}[.,]10", day) for day in firsts):
        for day in filter(re.compile(r"\d{4}[.,]\d").fullmatch, firsts):
            raise dg.InputError(
                f"{where(firsts[day])}, which could be a month, a quarter or a fraction of a year. "
                "Write it as 2004-10 or 2004Q1"
            )


def _without_time(text: str) -> str:
    return _TIME.sub("", " ".join(normalize("NFKC", text[:100]).casefold().split()))


@lru_cache(maxsize=2**16)
def _readings(text: str) -> dict[DateOrder, When]:
    if quarter := _QUARTER.fullmatch(text):
        year, number = map(int, filter(None, quarter.group("y", "y2", "q", "q2")))
        return dict.fromkeys(ORDERS, When(year, number))
    if (serial := re.fullmatch(r"(\d{5})([.,]\d+)?", text)) and int(serial[1]) in SERIAL_NUMBERS:
        day = _EXCEL_EPOCH + timedelta(int(serial[1]))
        text = day.isoformat()
    text = _FILLERS.sub(" ", _WEEKDAY.sub("", text))
    if not re.fullmatch(r"\w[\w ,./-]*", text):
        return {}
    parts = re.findall(r"\d+|[^\W\d_]+", text)
    found = {order: when for order, *each in _layouts(parts) if (when := _checked(*each))}
    if certain := found.pop(None, None):
        return dict.fromkeys(ORDERS, certain)
    return {order: when for order, when in found.items() if order}


def _layouts(parts: Sequence[str]) -> Iterator[tuple[DateOrder | None, str, str, str]]:
    """The ways to take these for a year, a month and a day. None stands for every order."""
    match parts:
        case [digits] if len(digits) == 4:
            yield None, digits, "", ""
        case [digits] if len(digits) in (6, 8):
            yield None, digits[:4], digits[4:6], digits[6:]
            yield from _layouts([*re.findall("..", digits[:-4]), digits[-4:]])
        case [year, month] if len(year) == 4 and year.isdigit():
            yield None, year, month, ""
        case [month, year] if len(year) == 4:
            yield None, year, month, ""
        case [year, month, day] if len(year) == 4 and year.isdigit():
            yield None, year, month, day
        case [month, day, year] if month.isalpha():
            yield None, year, month, day
        case [day, month, year] if month.isalpha():
            yield None, year, month, day
        case [first, second, last]:
            yield "day-first", last, second, first
            yield "month-first", last, first, second
            yield "year-first", first, second, last


def _checked(year: str, month: str, day: str) -> When | None:
    try:
        number = (month_number(month) or int(month)) if month else 1
        # As in POSIX, 69 is 1969 and 68 is 2068.
        full = int(year) + (0 if len(year) != 2 else 1900 if int(year) >= 69 else 2000)
        date(full, number, int(day or 1))
    except (ValueError, OverflowError):
        return None
    if not 1700 <= full < 2200 or len(day) > 2:
        return None
    return When(full, (number + 2) // 3, number, int(day or 0)) if month else When(full)
