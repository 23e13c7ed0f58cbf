"""What the selected checkpoints answered for each example that a table scores."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dgbench.importing.run_source import source_of
from dgbench.planning.plan import Plan, Run, Target
from dgbench.report.scores.score_sets import ScoreSet
from dgbench.selection.selector import Row, Selection
from dgbench.store import Store
from dgbench.store.kept import Listing, NotKeptError
from dgbench.store.predictions import Predictions
from dgbench.store.runs import DamagedFileError, UnreadableFileError

#: In place of a class, where the logits were not finite.
NO_ANSWER = -1
_NOT_KEPT = (
    'the runs kept no predictions. Add "predictions" to the sweep\'s `keep` and launch it, which '
    "trains them again"
)
_LOST = (
    'some of the kept predictions are missing or damaged. With "predictions" in the sweep\'s '
    "`keep`, a launch makes them again"
)
_NOT_SHARED = "the results were merged without their predictions"

ReadPredictions: TypeAlias = Callable[[Run], Predictions]


class NoAnswersError(Exception):
    """Its text is a clause that says why, and names no path."""


@dataclass(frozen=True)
class Answers:
    """Those of one algorithm, on one domain of one target, in one trial. They are in data order."""

    target: str
    trial: int
    domain: str
    positions: NDArray[np.int64]
    #: Classes or, in regression, numbers.
    labels: NDArray[Any]
    logits: NDArray[np.float32]
    #: Each example's file or row, or else its position. They are slow to read, and rarely needed.
    names: Callable[[], NDArray[Any]]

    @property
    def predictions(self) -> NDArray[np.int64]:
        is_answered = np.isfinite(self.logits.max(axis=1))
        return np.where(is_answered, self.logits.argmax(axis=1), NO_ANSWER)

    @property
    def values(self) -> NDArray[np.float64]:
        """A regression's predictions, in the label's units."""
        return self.logits[:, 0].astype(np.float64)

    @property
    def label_probabilities(self) -> NDArray[np.float64]:
        """0 where there is no answer."""
        logits = self.logits.astype(np.float64)
        with np.errstate(invalid="ignore"):
            weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        own = weights[np.arange(len(weights)), self.labels]
        return np.asarray(np.nan_to_num(own / weights.sum(axis=1)))


def predictions_reader(store: Store) -> ReadPredictions:
    def read(run: Run) -> Predictions:
        with suppress(DamagedFileError, UnreadableFileError, NotKeptError):
            if result := store.runs.result(run.id, sums=()):
                if not Listing.of(result.provenance).predictions:
                    raise NoAnswersError(_NOT_KEPT)
                return store.kept.predictions(run.id, result)
        raise NoAnswersError(_LOST)

    return read


def answers_of(score_set: ScoreSet, row: Row, read: ReadPredictions) -> Iterator[Answers]:
    """By trial, then target. Raises NoAnswersError at a hole, since the rest would mislead."""
    plan = _plan_of(score_set, row)
    if tool := source_of(plan).tool:
        raise NoAnswersError(f"the runs come from {tool}, which keeps no predictions")
    cells = [
        (trial, target, row.selections[target.label][trial])
        for trial, targets in enumerate(row.dataset.targets[: plan.trials])
        for target in targets
    ]
    is_lacking = len(row.selections) < len(score_set.targets)
    if is_lacking or not all(selection for _, _, selection in cells):
        raise NoAnswersError("some target and trial have no selected model")
    for trial, target, selection in cells:
        assert selection
        try:
            kept = read(selection.run)
        except NoAnswersError as error:
            raise NoAnswersError(_NOT_SHARED if plan.merged else str(error)) from error
        if not _fits(kept, target, len(row.dataset.classes)):
            raise NoAnswersError(_LOST)
        yield from _scored(plan, trial, target, selection, kept)


def _fits(kept: Predictions, target: Target, classes: int) -> bool:
    own = [kept.splits.get((domain, part)) for domain in target.domains for part in ("in", "out")]
    return all(each and each.logits.shape[2] == classes for each in own)


def _plan_of(score_set: ScoreSet, row: Row) -> Plan:
    """In a table of several sweeps, that of the row's own."""
    own = (each for each in score_set.joint.members if any(row is r for r in each.rows))
    return next(own, score_set).measure.plan


def _scored(
    plan: Plan, trial: int, target: Target, selection: Selection, kept: Predictions
) -> Iterator[Answers]:
    parts = ("in", "out") if plan.score_target == "whole" else ("in",)
    logits = kept.logits_at(selection.step)

    def of(domain: str) -> Answers:
        splits = [(domain, part) for part in parts]
        positions = np.concatenate([kept.splits[split].positions for split in splits])
        order = positions.argsort()

        def names() -> NDArray[Any]:
            try:
                by_split = kept.names()
            except ValueError as error:
                raise NoAnswersError(_LOST) from error
            return np.array([name for s in splits for name in by_split[s]], dtype=object)[order]

        return Answers(
            target.label,
            trial,
            domain,
            positions[order],
            np.concatenate([kept.splits[split].labels for split in splits])[order],
            np.concatenate([logits[split] for split in splits])[order],
            names,
        )

    return map(of, target.domains)
