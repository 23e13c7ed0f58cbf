"""The text of WISDM v1.1's raw file: records of `user,activity,timestamp,x,y,z;`.

The real file has trailing commas, lines with two records, blank lines, and a record with neither
z nor a semicolon, so a record ends at a semicolon or at the end of its line. Timestamps repeat,
restart and are often zero, so they are ignored, and records keep their order in the file.
"""

import re
from array import array
from collections import defaultdict
from dataclasses import dataclass, field

import dgbench as dg

ACTIVITIES = ("Downstairs", "Jogging", "Sitting", "Standing", "Upstairs", "Walking")
#: As the file's own description counts them. Readers find a few more or fewer.
PUBLISHED_RECORDS = 1_098_207
OTHER_WISDM = (
    "this is the other dataset called WISDM (51 users with phones and watches, number 507 at UCI). "
    "dgbench reads WISDM v1.1, Activity Prediction, which has 36 users"
)

_ACTIVITY_NUMBERS = {name.casefold(): number for number, name in enumerate(ACTIVITIES)}
_MOST_DROPPED = 0.01
_LARGEST_VALUE = 1e6  # real ones are within ±20
_TITLE_LINES = 5


@dataclass
class Records:
    #: By user and activity: x, y and z of each record in turn.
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
    """Raises InputError for text that is not this file, or ends in the middle of a record."""
    refuse_web_page(text)
    text = _with_commas(text)
    records = Records()
    lines = text.splitlines()
    last_was_dropped = False
    for number, line in enumerate(lines, 1):
        for piece in line.split(";"):
            if not piece.strip(", \t"):
                continue
            fields = piece.split(",")
            problem = _keep(fields, records)
            if last_was_dropped := bool(problem):
                _refuse_other_datasets(fields, number)
                if records.kept or number > _TITLE_LINES or fields[0].strip().isdigit():
                    records.dropped += 1
                    records.first_dropped = records.first_dropped or f"line {number:,}: {problem}"
    # A cut inside z leaves a record that looks whole, except for its semicolon.
    ending = text.rstrip(" \t")[-1:]
    if records.kept and ending not in ";\r\n" and (last_was_dropped or ";" in text):
        raise dg.InputError(
            f"it is cut short: it ends inside a record, on line {len(lines):,}. Download it again"
        )
    if not records.kept or records.dropped > 1 + _MOST_DROPPED * records.kept:
        first = next((line for line in lines if line.strip()), None)
        where = f"{records.dropped:,} are not (the first is on {records.first_dropped})"
        raise dg.InputError(
            "it is not WISDM v1.1's raw file, whose records are `user,activity,timestamp,x,y,z;`: "
            + (
                where
                if records.dropped
                else f"it starts {first[:60]!r}"
                if first
                else "it is empty"
            )
        )
    return records


def refuse_web_page(text: str) -> None:
    if re.search(r"<(!doctype html|html|head|body)\b", text[:1000], re.IGNORECASE):
        raise dg.InputError(
            "it is an HTML page, such as a failed download leaves. Delete it and download it again"
        )


def _with_commas(text: str) -> str:
    """Undoes a spreadsheet's quotes, or its tabs or semicolons and their decimal commas."""
    text = text.replace('"', "")
    if other := re.search(r"^\d+([;\t])[A-Za-z]", text[:5000], re.MULTILINE):
        return text.translate({ord(other[1]): ",", ord(","): "."})
    return text


def _keep(fields: list[str], records: Records) -> str | None:
    """Adds the record, or else says what is wrong with it."""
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
        return "its user is not a whole number, or its x, y or z is not a number"
    if not sum(map(abs, values)) < _LARGEST_VALUE:
        return "its x, y or z is no acceleration"
    records.values[key].extend(values)
    records.kept += 1
    return None


def _refuse_other_datasets(fields: list[str], line: int) -> None:
    if fields[0].casefold().startswith("@relation"):
        raise dg.InputError("it is an ARFF file of features; the one needed ends in _raw.txt")
    if len(fields) < 6 or not fields[0].strip().isdigit():
        return
    activity = fields[1].strip()
    if re.fullmatch("[A-S]", activity):
        raise dg.InputError(OTHER_WISDM)
    if activity.casefold() in ("stairs", "lyingdown"):
        raise dg.InputError(
            "this is another dataset called WISDM (v2.0, Actitracker), with the activity "
            f"{activity} on line {line:,}. dgbench reads WISDM v1.1, Activity Prediction"
        )
