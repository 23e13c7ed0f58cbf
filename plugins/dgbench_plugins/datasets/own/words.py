"""Columns of names, such as labels, sites and categories, and how spellings are matched."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

import dgbench as dg

#: Ways to write a missing value, in lower case. They are still valid as domain names.
MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "nil", "\\n"}
    | {"?", "-", "--", "–", "—", ".", "missing"}
)
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0{1,2}")


@dataclass(frozen=True)
class Words:
    """A column of text, stored as its distinct values (levels) and a code for each row."""

    levels: Sequence[str]
    #: Each row's position in `levels`.
    codes: NDArray[Any]

    @classmethod
    def of(cls, values: Iterable[object]) -> Self:
        """Levels are in the order of their first rows."""
        found: dict[object, int] = {}
        codes = np.fromiter((found.setdefault(value, len(found)) for value in values), np.int32)
        return cls([str(level) for level in found], codes)

    def renamed(self, levels: Sequence[str]) -> "Words":
        """Renames the levels. Levels that get the same name are merged."""
        merged = Words.of(levels)
        return Words(merged.levels, merged.codes[self.codes])

    def with_gaps_empty(self, marks: Iterable[object]) -> "Words":
        spellings = gaps(marks)
        return self.renamed(["" if tidy(w).lower() in spellings else w for w in self.levels])

    def take(self, rows: NDArray[Any]) -> "Words":
        """Selects rows, and drops the levels that no selected row has."""
        used, first_rows, codes = np.unique(self.codes[rows], True, True)
        order = np.argsort(first_rows)
        return Words([self.levels[i] for i in used[order]], np.argsort(order)[codes].astype("i4"))

    def sorted(self) -> "Words":
        levels = sorted(self.levels, key=natural_order)
        return Words(levels, self.positions_in(levels))

    def positions_in(self, levels: Sequence[str]) -> NDArray[Any]:
        """The position of each row's value in `levels`, or −1 if it is not there."""
        position = {level: i for i, level in enumerate(levels)}
        return np.array([position.get(each, -1) for each in self.levels], "i4").take(self.codes)

    def is_among(self, levels: Iterable[str]) -> NDArray[np.bool_]:
        return np.asarray(self.positions_in(list(levels)) >= 0)

    def spelt_out(self) -> list[str]:
        return [self.levels[code] for code in self.codes]


def as_seen(text: str) -> str:
    """Normalises only what a reader cannot see: spaces, and how an accent is encoded."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def tidy(text: str) -> str:
    """Normalises what differs between file formats: spaces, Unicode forms, and "1.0" for "1"."""
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    if text.lower() in ("true", "false"):
        return text.title()
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text


def folded(level: str) -> str:
    return level.casefold().removesuffix(".")


def gaps(marks: Iterable[object]) -> set[str]:
    """Missing values in a text column, in lower case. "None" and the like may be categories."""
    return {*(MISSING - {"none", "nil", "-", "--", "missing"}), *(str(m).lower() for m in marks)}


def key(name: str) -> str:
    """A form for comparing names: "Blood pressure " and "blood_pressure" have the same key."""
    return tidy(name.replace("_", " ").replace("\ufeff", "")).casefold()


def match(typed: object, known: Sequence[str], what: str) -> str:
    for spelt in (as_seen(str(typed)), tidy(str(typed))):
        if spelt in known:
            return spelt
    alike = [name for name in known if key(name) == key(spelt)]
    if len(alike) != 1:
        raise dg.InputError(dg.unknown(spelt, known, what))
    return alike[0]


def natural_order(name: str) -> tuple[object, ...]:
    """A sort key that orders numbers by value, and puts "site 2" before "site 10"."""
    if re.fullmatch(r"[-+]?\d{1,30}(\.\d+)?", name):
        return 0, float(name), name
    parts = re.split(r"(\d{1,30})", name.casefold())
    return 1, [int(part) if i % 2 else part for i, part in enumerate(parts)], name
