"""Notices networks that were at their best before they were first evaluated."""

from collections.abc import Sequence

from dgbench import names
from dgbench.report.scores.notes import Note, Relaunch
from dgbench.selection.selector import Row

#: Fewer selections could favour the first evaluation by chance.
_FEWEST_SELECTIONS, _FEWEST_EVALUATIONS = 3, 4
#: The advised runs end at the second of today's evaluations, and have this many.
_ADVISED_EVALUATIONS = 40
_MOST_NAMED = 8


def first_evaluation_note(rows: Sequence[Row], relaunch: Relaunch) -> list[Note]:
    """For a user's own data and the built-in tables. A benchmark's schedule is not to be tuned."""
    dataset = rows[0].dataset
    first = dataset.eval_every
    if not dataset.samples_sites or first == 1 or dataset.steps < _FEWEST_EVALUATIONS * first:
        return []
    early = {}
    for row in rows:
        if row.algorithm.is_fitted_at_once or row.algorithm.refines:
            continue
        chosen = [each for by_trial in row.selections.values() for each in by_trial if each]
        # A run that diverged may have had no later evaluation.
        steps = [each.step for each in chosen if each.run_id not in row.diverged]
        if len(steps) >= _FEWEST_SELECTIONS and 2 * steps.count(first) > len(steps):
            early[row.algorithm.label] = f"{steps.count(first):,} of {len(steps):,}"
    if not early:
        return []
    counts = names.listing((f"{label} ({count})" for label, count in early.items()), _MOST_NAMED)
    steps_advised = 2 * first
    every = max(1, steps_advised // _ADVISED_EVALUATIONS)
    text = (
        f"The first evaluation, at step {first:,}, was selected for most models of {counts}. On "
        "few rows, a network may be past its best by then. To evaluate sooner and stop earlier:"
    )
    return [
        Note(text, relaunch(["--set", f"eval_every={every}", "--set", f"steps={steps_advised}"]))
    ]
