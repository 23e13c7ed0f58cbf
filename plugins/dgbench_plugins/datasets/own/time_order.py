"""Putting names in the order of time, where they show it beyond doubt."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from dgbench_plugins.datasets.own.dates import ORDERS, DateOrder, month_number, readings

_YEAR = re.compile(r"(1[7-9]|2[01])\d\d")
_NUMBER = r"((?:(?<!\S)-)?\d{1,30}%s)"


def ranks_in_time(names: Sequence[str], order: DateOrder | None = None) -> dict[str, int] | None:
    """None unless every way to read the names puts them in one order, with no tie."""
    if len(names) == 1:
        return {names[0]: 0}
    ways = list(_as_dates(names, order))
    # 2004.10 is a month or a fraction of a year.
    if not ways or all(re.fullmatch(r"\d{4}\.\d+", name) for name in names):
        ways += _as_numbers(names)
    orders = {tuple(name for _, name in sorted(zip(keys, names, strict=True))) for keys in ways}
    return {name: i for i, name in enumerate(orders.pop())} if len(orders) == 1 else None


def ranks_of_months(names: Sequence[str]) -> dict[str, int] | None:
    """Only within a year is January known to be before December."""
    ranks = {name: n for name in names if (n := month_number(name.casefold().rstrip(".")))}
    return ranks if len(set(ranks.values())) == len(names) else None


def are_years(names: Sequence[str]) -> bool:
    return all(map(_YEAR.fullmatch, names))


def _as_dates(names: Sequence[str], order: DateOrder | None) -> Iterator[list[Any]]:
    read = list(map(readings, names))
    for each in [order] if order else ORDERS:
        if len(set(dates := [one[each] for one in read if each in one])) == len(names):
            yield dates


def _as_numbers(names: Sequence[str]) -> Iterator[list[Any]]:
    """For names that differ only in one number, or in a year and what follows it."""
    are_plain = all(re.fullmatch(r"-?\d+([.,]\d+)?", name) for name in names)
    for decimals in [r"(?:[.,]\d+)?", *[""] * (not are_plain)]:
        split = [re.split(_NUMBER % decimals, name.casefold()) for name in names]
        if len({tuple(parts[::2]) for parts in split}) > 1:
            continue
        columns = zip(*(parts[1::2] for parts in split), strict=True)
        varying = [column for column in columns if len(set(column)) > 1]
        keys = [
            tuple(float(number.replace(",", ".")) for number in row)
            for row in zip(*varying, strict=True)
        ]
        starts_with_year = len(split[0]) > 1 and are_years([parts[1] for parts in split])
        if len(set(keys)) == len(names) and (len(varying) == 1 or starts_with_year):
            yield keys
