"""Parsing WISDM v1.1's raw file, whose records are `user,activity,timestamp,x,y,z;`.

The published file has trailing commas, lines with two records, blank lines, and one record with
no z and no semicolon. So a record ends at a semicolon or at the end of its line. Timestamps repeat,
restart and are often zero, so they are ignored, and records keep their order in the file.
"""

from array import array
from collections import defaultdict
from dataclasses import dataclass, field

import dgbench as dg

ACTIVITIES = ("Downstairs", "Jogging", "Sitting", "Standing", "Upstairs", "Walking")
#: From the dataset's own description. Parsers find a few more or fewer.
PUBLISHED_RECORDS = 1_098_207

_ACTIVITY_NUMBERS = {name.casefold(): number for number, name in enumerate(ACTIVITIES)}
_MAX_DROPPED_SHARE = 0.01
_MAX_VALUE = 1e6  # real values are within ±20


@dataclass
class Records:
    #: For each user and activity: x, y and z of the first record, then of the second, and so on.
    values: dict[tuple[int, int], "array[float]"] = field(
        default_factory=lambda: defaultdict(lambda: array("d"))
    )
    kept: int = 0
    dropped: int = 0
    first_dropped: str = ""

    def summary(self) -> str:
        text = f"Records in the raw file: {self.kept:,} kept and {self.dropped:,} dropped"
        text += f" (the first is on {self.first_dropped})." if self.dropped else "."
        if abs(self.kept - PUBLISHED_RECORDS) > 100:
            text += f" WISDM v1.1 has {PUBLISHED_RECORDS:,}, so this file is cut short or altered."
        return text


def parse(text: str) -> Records:
    """Raises InputError if too many records are invalid, or if the text ends inside a record."""
    records = Records()
    lines = text.splitlines()
    for number, line in enumerate(lines, 1):
        for piece in line.split(";"):
            if piece.strip(", \t") and (problem := _add_record(piece.split(","), records)):
                records.dropped += 1
                records.first_dropped = records.first_dropped or f"line {number:,}: {problem}"
    # If the file is cut inside z, the missing semicolon is the only sign.
    if records.kept and not text.rstrip(" \t").endswith((";", "\r", "\n")):
        raise dg.InputError(
            f"it is cut short: it ends inside a record, on line {len(lines):,}. Download it again"
        )
    if not records.kept and not records.dropped:
        raise dg.InputError("it is empty")
    if not records.kept or records.dropped > 1 + _MAX_DROPPED_SHARE * records.kept:
        raise dg.InputError(
            f"it has {dg.count(records.dropped, 'record')} not of the form "
            f"`user,activity,timestamp,x,y,z;` (the first is on {records.first_dropped}). Use the "
            "unedited raw file of WISDM v1.1, Activity Prediction. WISDM v2.0 and UCI's WISDM "
            "are different datasets"
        )
    return records


def _add_record(fields: list[str], records: Records) -> str | None:
    """Adds a valid record. For an invalid one, returns what is wrong with it."""
    if len(fields) < 6 or not fields[5].strip():
        return "it is incomplete"
    user, activity, _, x, y, z, *rest = fields
    if "".join(rest).strip():
        return "it has more than six fields"
    if (label := _ACTIVITY_NUMBERS.get(activity.strip().casefold())) is None:
        return f"{activity[:30]!r} is not one of the six activities"
    try:
        key, values = (int(user), label), (float(x), float(y), float(z))
    except ValueError:
        return "the user is not a whole number, or x, y or z is not a number"
    if not sum(map(abs, values)) < _MAX_VALUE:
        return "x, y or z is out of range"
    records.values[key].extend(values)
    records.kept += 1
    return None
