"""How often the selected models took each class for each other, on their targets."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dgbench import names
from dgbench.errors import InputError
from dgbench.report.scores.answers import NO_ANSWER, ReadPredictions, answers_of
from dgbench.report.statistics.predicted_rows import of_each_row
from dgbench.report.statistics.standings import Standings


@dataclass(frozen=True)
class Confusion:
    standings: Standings
    algorithm: str
    #: By target, trial, label and prediction. It is sparse, since there may be 10,000 classes.
    counts: Counter[tuple[str, int, int, int]]

    @property
    def classes(self) -> Sequence[str]:
        return self.standings.rows[self.algorithm].dataset.classes

    @property
    def answers(self) -> list[str]:
        """The names of the predictions. `NO_ANSWER` is the index of the last."""
        lacking = "no answer"
        while lacking in self.classes:
            lacking = f"({lacking})"
        return [*self.classes, lacking]

    @property
    def coverage(self) -> str:
        targets = list(dict.fromkeys(target for target, *_ in self.counts))
        trials = names.count(len({trial for _, trial, *_ in self.counts}), "trial")
        where = f"the target {targets[0]}" if len(targets) == 1 else f"{len(targets):,} targets"
        return f"added up over {where} and {trials}"

    def pooled(self) -> Counter[tuple[int, int]]:
        """By label and prediction."""
        total: Counter[tuple[int, int]] = Counter()
        for (_, _, label, prediction), count in self.counts.items():
            total[label, prediction] += count
        return total

    def matrix(self) -> pd.DataFrame:
        """A row for each label and a column for each prediction, with one more if some had none."""
        counts = np.zeros((len(self.classes), len(self.answers)), np.int64)
        for cell, count in self.pooled().items():
            counts[cell] = count
        frame = pd.DataFrame(counts, list(self.classes), self.answers)
        frame = frame.rename_axis(index="label", columns="prediction")
        return frame if counts[:, NO_ANSWER].any() else frame.iloc[:, :NO_ANSWER]


def confusions(
    standings: Standings, read: ReadPredictions, only: Collection[str] | None = None
) -> tuple[list[Confusion], list[str]]:
    """One for each row that has all its predictions, and sentences on the others."""
    [score_set] = standings.score_sets
    if score_set.rows[0].dataset.is_regression:
        return [], [
            "A regression has no confusion matrix. The plot of that kind draws its predictions "
            "against its labels."
        ]

    def counted(label: str) -> Confusion:
        counts: Counter[tuple[str, int, int, int]] = Counter()
        for each in answers_of(score_set, standings.rows[label], read):
            pairs = Counter(zip(each.labels.tolist(), each.predictions.tolist(), strict=True))
            counts.update({(each.target, each.trial, *k): n for k, n in pairs.items()})
        return Confusion(standings, label, counts)

    return of_each_row(standings, counted, "confusion matrix", only)


def all_confusions(
    every: Sequence[Standings], read: ReadPredictions
) -> tuple[list[Confusion], list[str]]:
    """Raises InputError if there is none."""
    found = [confusions(standings, read) for standings in every]
    notes = list(dict.fromkeys(note for _, own in found for note in own))
    if not any(own for own, _ in found):
        raise InputError(" ".join(notes))
    return [each for own, _ in found for each in own], notes
