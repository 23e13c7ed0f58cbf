"""Counts the problems and unusual cases that an import finds."""

from collections import Counter, defaultdict
from enum import Enum

from dgbench import names

_MOST_EXAMPLES = 3


class Event(Enum):
    """A kind of problem or unusual case. Its text is printed before a count."""

    STRAY = "stray files and folders, ignored"
    NO_RECORDS = "run folders without a readable record, skipped"
    UNREADABLE = "results files that are unreadable or too large, skipped"
    BAD_LINE = "cut-off or damaged lines, skipped"
    SECOND_PHASE = "lines from ERM++'s retraining on all data, skipped"
    RESTARTED = "restarted runs, of which one attempt counts"
    REPEATED_STEP = "repeated steps, of which the later record counts"
    NOT_DONE = "unfinished runs without a done file, not used"
    CUT_SHORT = "runs whose records stop before the last step, not used"
    MANY_HELD_OUT = "runs that hold out three or more domains, which no rule uses"
    SPARE_PAIR = "runs that hold out a pair that no table needs, not used"
    COPY = "copies of another run, counted once"
    REPEAT = "repeats of another run's trial and candidate, not used"
    NAN_LOSS = "runs that logged NaN or infinity, whose checkpoints still compete"
    NAN_ACCURACY = "runs with an accuracy that is NaN, absent or outside 0 to 1, which is left out"


class Tally:
    def __init__(self) -> None:
        self.counts: Counter[Event] = Counter()
        self._places: dict[Event, list[str]] = defaultdict(list)

    def add(self, event: Event, place: str) -> None:
        self.counts[event] += 1
        if len(self._places[event]) < _MOST_EXAMPLES:
            self._places[event].append(place)

    def lines(self) -> list[str]:
        """A line for each kind of event, with its count and the first few places."""
        return [
            f"{event.value}: {number:,} ({names.listing(self._places[event])}"
            f"{', ...' * (number > _MOST_EXAMPLES)})"
            for event in Event
            if (number := self.counts[event])
        ]

    def note(self) -> str | None:
        """A note for tables. It leaves out paths, and events that cannot affect a score."""
        found = [
            f"{event.value}: {self.counts[event]:,}"
            for event in Event
            if self.counts[event] and event is not Event.STRAY
        ]
        return f"In the whole import, {'; '.join(found)}." if found else None
