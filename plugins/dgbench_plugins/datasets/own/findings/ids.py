"""Finding columns of ids. One that repeats belongs in `group`, and any other in `drop`.

Dropping a patient's id cures nothing: the other columns still tell whose row it is, so validation
rewards a model that remembers patients.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import dgbench as dg
from dgbench_plugins.datasets.own.findings.read_table import ReadTable, Values
from dgbench_plugins.datasets.own.words import Words

_UNIT = (
    "(patient(in|e)?|paciente|pat|pt|u?subj(ect)?|participant|proband|person|individual|respondent"
    "|user|customer|cust|client|member|account|student|employee|household|family|donor|animal"
    "|speaker|author|device)"
)
_ID = "(id|uid|uuid|guid|identifier)"
_NUMBER = f"({_ID}|no|nr|nbr|num|number|#|code|key|ref|hash|name)"
_UNIT_NAME = re.compile(
    rf"(\w+ )?{_UNIT} ?{_NUMBER}|{_UNIT}|{_ID} (of |de |du )?{_UNIT}|[psu]id|mrn|ssn|nhs {_NUMBER}"
    rf"|medical record {_NUMBER}"
)
_ID_NAME = re.compile(rf"(.* )?({_ID}|mrn)|{_ID} .*")
_HASH = re.compile(r"[0-9a-f-]{8,}", re.IGNORECASE)
_LEAST_VALUES, _LEAST_PAIRS = 10, 30
#: An id repeats if this share of the rows has that of an earlier row.
_REPEATS = 0.02


class Sign(IntEnum):
    """Why a column is taken for an id, the surest sign first."""

    UNIT_NAME, ID_NAME, SPELLING, LIKENESS = range(4)


class Id(NamedTuple):
    sign: Sign
    column: str
    #: Its different values, and the rows that have one. None if it does not repeat.
    repeats: tuple[int, int] | None


def names_a_unit(name: str) -> bool:
    """Whether a column's name says that it tells patients, or the like, apart."""
    return bool(_UNIT_NAME.fullmatch(_as_words(name)))


def names_an_id(name: str) -> bool:
    return names_a_unit(name) or bool(_ID_NAME.fullmatch(_as_words(name)))


def as_id(column: Values, table: ReadTable) -> Id | None:
    sample = column.rows[table.sample]
    values, counts = np.unique(sample[~np.isnan(sample)], return_counts=True)
    if len(values) < _LEAST_VALUES or (values % 1).any():
        return None
    is_spread, is_unique = _is_spread(counts), len(values) > 0.8 * counts.sum()
    if names_a_unit(column.name):
        sign = Sign.UNIT_NAME
    elif names_an_id(column.name) and (is_spread or is_unique):
        sign = Sign.ID_NAME
    elif is_spread and column.levels and _are_serial(column.levels, len(column.rows)):
        sign = Sign.SPELLING
    elif is_unique and (column.levels or _is_counter(values, len(sample))):
        return Id(Sign.SPELLING, column.name, None)
    elif is_spread and table.groups is None and _ties_rows(column, table):
        sign = Sign.LIKENESS
    else:
        return None
    return Id(sign, column.name, _repeats(column, table.domain, sign))


def best_group(ids: Sequence[Id]) -> Id | None:
    """Of named ids, the coarsest. Of the others the finest, as an age also ties a person's rows."""

    def rank(each: Id) -> tuple[int, int]:
        values = each.repeats[0] if each.repeats else 0
        return each.sign, -values if each.sign is Sign.LIKENESS else values

    return min((each for each in ids if each.repeats), key=rank, default=None)


def id_findings(ids: Sequence[Id], group: Id | None) -> Iterator[dg.Finding]:
    if group and group.repeats:
        yield _repeating(group.column, *group.repeats)
    if others := [each.column for each in ids if each is not group and each.sign < Sign.LIKENESS]:
        text = (
            f"These columns look like ids, or free text: {dg.listing(others)}. If so, `drop` the "
            "ids, and list the others in `text`."
        )
        yield dg.Finding("id-columns", text, serious=True)


def left_out_ids(
    columns: Mapping[str, Words], domain: NDArray[Any], y: NDArray[Any]
) -> Iterator[dg.Finding]:
    """Takes the columns that are no inputs and are named like ids, if there is no `group`."""
    for name, words in columns.items():
        column = _as_values(name, words)
        counts = np.unique(column.rows[~np.isnan(column.rows)], return_counts=True)[1]
        sign = Sign.UNIT_NAME if names_a_unit(name) else Sign.ID_NAME
        if len(counts) < _LEAST_VALUES or not (repeats := _repeats(column, domain, sign)):
            continue
        # The id of a ward or a product repeats too, but does not tell the label.
        if sign is Sign.UNIT_NAME or (_is_spread(counts) and _ties_labels(column, domain, y)):
            yield _repeating(name, *repeats)._replace(kind="repeating-id-left-out")
            return


def is_numbered_code(column: Values, table: ReadTable) -> bool:
    """For a column that is no id: whether it holds codes, which were read as amounts."""
    if column.levels is not None or not re.search(" id$", _as_words(column.name)):
        return False
    sample = column.rows[table.sample]
    values = np.unique(sample[~np.isnan(sample)])
    return len(values) > 2 and not (values % 1).any()


def _is_spread(counts: NDArray[Any]) -> bool:
    """Codes, such as those of a kind of admission, are few, or some of them are common."""
    return bool(len(counts) >= 2 * _LEAST_VALUES and counts.max() <= 0.1 * counts.sum())


def _repeats(column: Values, domain: NDArray[Any], sign: Sign) -> tuple[int, int] | None:
    is_present = ~np.isnan(column.rows)
    values, domain = column.rows[is_present], domain[is_present]
    distinct, codes = np.unique(values, return_inverse=True)
    different = in_domains = len(np.unique(domain.astype(np.int64) * len(distinct) + codes))
    # A patient in two domains is a repeat, unless each counts its own.
    if sign is Sign.UNIT_NAME and (column.levels or not _count_anew(values, domain)):
        different = len(distinct)
    # An id of the domains themselves cannot split them.
    can_split = in_domains >= 2 * len(np.unique(domain))
    return (
        (different, len(codes)) if can_split and different <= (1 - _REPEATS) * len(codes) else None
    )


def _count_anew(values: NDArray[Any], domain: NDArray[Any]) -> bool:
    """Whether each domain counts up to its own size. Equal counts may be of the same people."""
    runs = np.split(values, np.flatnonzero(np.diff(domain)) + 1)
    ends = np.array([run.max() for run in runs])
    are_dense = all(len(np.unique(run)) >= 0.9 * run.max() and run.min() >= 0 for run in runs)
    return are_dense and bool(np.ptp(ends) > 0.05 * ends.max())


def _as_values(name: str, words: Words) -> Values:
    known = words.with_gaps_empty(())
    are_numbers = all(re.fullmatch(r"[0-9]{0,7}", level) for level in known.levels)
    numbers = [
        (int(level) if are_numbers else code) if level else np.nan
        for code, level in enumerate(known.levels)
    ]
    rows = np.array(numbers, np.float32)[known.codes]
    return Values(name, rows, None if are_numbers else known.levels)


def _ties_labels(column: Values, domain: NDArray[Any], y: NDArray[Any]) -> bool:
    rows = np.lexsort((column.rows, domain))
    is_same = (np.diff(column.rows[rows]) == 0) & (np.diff(domain[rows]) == 0)
    first, second = rows[:-1][is_same], rows[1:][is_same]
    return len(first) >= _LEAST_PAIRS and _likeness(y[first], y[second]) > 0.5


def _repeating(name: str, values: int, rows: int) -> dg.Finding:
    text = (
        f"{name} looks like an id that repeats: {values:,} values in {rows:,} rows. Rows that "
        "share one fall into both training and validation, which rewards memorising. Set "
        f"group = {json.dumps(name, ensure_ascii=False)}. Leaving the column out does not help."
    )
    return dg.Finding("repeating-id", text, serious=True)


def _as_words(name: str) -> str:
    """Makes "patient id" of PatientID, patient_id and "Patient-Id."."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+|#", spaced.casefold()))


def _are_serial(levels: Sequence[str], rows: int) -> bool:
    """Hashes, or one prefix with a number, as in P-0017. Wards are named so too, but are few."""
    if len(levels) < min(200, rows / 20):
        return False
    some = [level for level in levels[:200] if level]
    prefixes = {level.rstrip("0123456789") for level in some}
    is_numbered = len(prefixes) == 1 and prefixes != {""}
    return is_numbered or all(map(_HASH.fullmatch, some))


def _is_counter(values: NDArray[Any], rows: int) -> bool:
    """A measurement with this many values would repeat some, or else spread unevenly."""
    evenly = np.linspace(values[0], values[-1], len(values))
    return len(values) == rows and abs(values - evenly).max() < 0.02 * np.ptp(values)


def _ties_rows(column: Values, table: ReadTable) -> bool:
    """Whether rows with one value share their label, and resemble each other in another input.

    Rows with the next value must not, or the column is an amount on which the label depends.
    """
    rows = table.sample[np.lexsort((column.rows[table.sample], table.domain[table.sample]))]
    first, second = rows[:-1], rows[1:]
    in_one_domain = table.domain[first] == table.domain[second]
    first, second = first[in_one_domain], second[in_one_domain]
    is_same = column.rows[first] == column.rows[second]
    if is_same.sum() < _LEAST_PAIRS or (~is_same).sum() < _LEAST_VALUES:
        return False

    def is_tied(values: NDArray[Any], least: float) -> bool:
        a, b = values[first], values[second]
        within = _likeness(a[is_same], b[is_same])
        return within > least and within - _likeness(a[~is_same], b[~is_same]) > 0.4

    others = (table.x[:, i] for i, name in enumerate(table.levels) if name != column.name)
    return is_tied(table.y, 0.9) and any(is_tied(other, 0.6) for other in others)


def _likeness(a: NDArray[Any], b: NDArray[Any]) -> float:
    """The correlation within pairs. 0 if nothing varies."""
    pairs = np.stack([a, b]).astype(float)
    pairs = pairs[:, ~np.isnan(pairs).any(axis=0)]
    if not pairs.size or not (variance := pairs.var()):
        return 0.0
    return float(1 - np.mean(np.diff(pairs, axis=0) ** 2) / (2 * variance))
