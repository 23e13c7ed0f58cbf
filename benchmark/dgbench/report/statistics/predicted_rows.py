"""Making something of each row's kept predictions, and saying why some rows have none."""

from collections.abc import Callable, Collection
from typing import TypeVar

from dgbench import names
from dgbench.report.scores.answers import NoAnswersError
from dgbench.report.statistics.standings import Standings

_Made = TypeVar("_Made")


def of_each_row(
    standings: Standings, make: Callable[[str], _Made], subject: str, only: Collection[str] | None
) -> tuple[list[_Made], list[str]]:
    """`make` takes a row's label. Returns a sentence for each NoAnswersError that it raises."""
    [score_set], found = standings.score_sets, []
    lacking: dict[str, list[str]] = {}
    for label in (each for each in standings.rows if only is None or each in only):
        try:
            found.append(make(label))
        except NoAnswersError as error:
            lacking.setdefault(str(error), []).append(label)
    for apart in score_set.joint.unpaired if only is None else ():
        lacking.setdefault("the trials are not paired with this table's", []).append(apart.label)
    return found, [
        f"No {subject} on {standings.title} for {names.listing(labels, 8)}: {cause}."
        for cause, labels in lacking.items()
    ]
