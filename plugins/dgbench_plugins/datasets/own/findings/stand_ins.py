"""Finding numbers that stand for a missing value, such as -999 or a cholesterol of 0."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import dgbench as dg
from dgbench_plugins.datasets.own.findings.read_table import Values

_CODES = [
    *("9" * digits for digits in range(1, 10)),
    *("9" * digits + last for digits in range(1, 5) for last in ("8", "7", ".9", ".99")),
    *(digit * digits for digit in "78" for digits in range(2, 6)),
]
_OTHERS = ["-1", "-7", "-8", "-32768", "32767", "65535"]
#: As float32 holds it, and as it is written. A 9 or a 9.9 is too often what it says.
_MARKS = {
    float(np.float32(text)): text
    for text in [*(c for c in _CODES if float(c) > 10), *(f"-{c}" for c in _CODES), *_OTHERS]
}
_MARKED = np.array(sorted(_MARKS), np.float32)
_LEAST_ROWS, _LEAST_VALUES, _NEIGHBOURS = 20, 15, 5


def stand_ins(column: Values) -> dict[float, int]:
    """The numbers that seem to mean "missing", each with its number of rows."""
    values, counts = np.unique(column.rows[~np.isnan(column.rows)], return_counts=True)
    found: dict[float, int] = {}
    marks = np.flatnonzero(np.isin(values, _MARKED))
    # Codes come in families, such as 997 to 999, whose members must not hide each other.
    others, their_counts = np.delete(values, marks).astype(float), np.delete(counts, marks)
    if their_counts.sum() < _LEAST_ROWS:
        return found
    if len(others) == 1:  # a box that is ticked or not
        return {m: n for m, n in zip(values.tolist(), counts.tolist(), strict=True) if _is_odd(m)}
    if len(marks) and not _are_prices(others, their_counts):
        for mark, count in zip(values[marks].tolist(), counts[marks].tolist(), strict=True):
            if _stands_out(mark, count, others, their_counts):
                found[mark] = count
    if others[0] == 0 and _is_far_above_zero(others[1:], their_counts[1:], their_counts[0]):
        found[0.0] = int(their_counts[0])
    return found


def stand_in_findings(found: Mapping[str, Mapping[float, int]]) -> Iterator[dg.Finding]:
    """`found` is by column. A 0 may be what it says, as with a dose, so it is never serious."""
    marks = {
        name: {_MARKS[mark]: count for mark, count in each.items() if mark}
        for name, each in found.items()
        if any(each)
    }
    if marks:
        where = (f"{name} ({_counted(each)})" for name, each in marks.items())
        text = f"Numbers that seem to stand for a missing value: {dg.listing(where, 8)}."
        advice = f"If they do, set {remedy({name: list(each) for name, each in marks.items()})}"
        yield dg.Finding("missing-marks", text, True, advice)
    if zeros := {name: each[0] for name, each in found.items() if 0 in each}:
        where = (f"{name} ({dg.count(count, 'row')})" for name, count in zeros.items())
        text = f"Columns with a 0 far below all their other values: {dg.listing(where, 8)}."
        advice = f"If it means no value, set {remedy(dict.fromkeys(zeros, ('0',)))}"
        yield dg.Finding("zeros", text, False, advice)


def stand_in_classes(label: str, classes: Sequence[str]) -> Iterator[dg.Finding]:
    """Such as -999 beside 0 and 1. A -1 there is too often a class."""
    if not all(re.fullmatch(r"-?\d{1,9}", name) for name in classes):
        return
    marks = [name for name in classes if name in _MARKS.values() and abs(int(name)) > 9]
    others = [int(name) for name in classes if name not in marks]
    if len(others) > 1 and (far := [m for m in marks if abs(int(m)) > 4 * max(map(abs, others))]):
        text = f"Classes that seem to stand for a missing label: {dg.listing(far)}."
        advice = (
            f'If they do, set {remedy({label: far})} and unlabelled = "drop". If not, list every '
            "class in `classes`."
        )
        yield dg.Finding("missing-mark-classes", text, True, advice)


def remedy(marks: Mapping[str, Sequence[str]]) -> str:
    """The line of a sweep file that declares these marks, for the first few columns."""
    entries = (
        f"{name if re.fullmatch(r'[A-Za-z0-9_-]+', name) else json.dumps(name, ensure_ascii=False)}"
        f" = [{', '.join(each)}]"
        for name, each in list(marks.items())[:8]
    )
    return f"missing = {{ {', '.join(entries)} }}"


def _counted(marks: Mapping[str, int]) -> str:
    return ", ".join(f"{mark} in {dg.count(rows, 'row')}" for mark, rows in marks.items())


def _is_odd(value: float) -> bool:
    """A 99 or a 999 beside one other value may be a price."""
    return value in _MARKS and value < -9


def _stands_out(mark: float, count: int, others: NDArray[Any], counts: NDArray[Any]) -> bool:
    place = int(np.searchsorted(others, mark))
    is_varied = len(others) >= _LEAST_VALUES
    nearby = counts[max(0, place - _NEIGHBOURS) : place + _NEIGHBOURS].max()
    # Ages and percentages are often capped at 99, so a heap says nothing there.
    if is_varied and not 0 < mark < 100 and count >= 5 * nearby + 3:
        return True
    if 0 < place < len(others):
        return False
    if mark < 0 <= others[0] and count > 2 and is_varied and (others % 1).mean() > 0.2:
        return True
    low, high = _quantiles(others, counts, [0.1, 0.9])
    gap, tail = (others[0] - mark, low - others[0])
    if place:
        gap, tail = mark - others[-1], others[-1] - high
    step = np.median(np.diff(others))
    if count == 1:
        return bool(gap > 3 * np.ptp(others) and abs(mark) > 9)
    return bool(gap > max(tail * (1 if count > 2 else 2), 4 * step))


def _is_far_above_zero(values: NDArray[Any], counts: NDArray[Any], zeros: int) -> bool:
    """Amounts that are often 0, such as rainfall, come close to 0 or spread widely."""
    if len(values) < _LEAST_VALUES or counts.sum() < 2 * _LEAST_ROWS:
        return False
    least, low, median, high = _quantiles(values, counts, [0.01, 0.1, 0.5, 0.9])
    if counts[values < 0.3 * median].sum() > zeros / 3:  # the 0 is only the end of a tail
        return False
    spread = (high - low) / 2.56
    return bool(median > (3.3 if zeros > 2 else 5) * spread and least > 0.3 * median)


def _are_prices(values: NDArray[Any], counts: NDArray[Any]) -> bool:
    """Among 49, 199 and 24.99, a 999 is nothing special."""
    ends_in_nine = (values % 10 == 9) | (np.round(values * 100) % 100 == 99)
    return bool(ends_in_nine.sum() > 2 and counts[ends_in_nine].sum() > 0.4 * counts.sum())


def _quantiles(values: NDArray[Any], counts: NDArray[Any], shares: list[float]) -> NDArray[Any]:
    below = counts.cumsum()
    return np.asarray(values[np.searchsorted(below, np.multiply(shares, below[-1]))])
