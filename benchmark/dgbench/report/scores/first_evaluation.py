"""Notices networks that may have been at their best before they were first evaluated."""

from collections.abc import Sequence

from dgbench import names
from dgbench.report.scores.notes import Note, Relaunch
from dgbench.selection.selector import Row

#: With fewer, the first evaluation could be favoured by chance.
_FEWEST_SELECTIONS, _FEWEST_EVALUATIONS = 3, 4
_TIMES_AS_OFTEN = 10
_MOST_NAMED = 8


def first_evaluation_note(rows: Sequence[Row], relaunch: Relaunch) -> list[Note]:
    """For a user's own data and the built-in tables. A benchmark's schedule is not to be tuned."""
    dataset = rows[0].dataset
    first = dataset.eval_every
    if not dataset.samples_sites or first == 1 or dataset.steps < _FEWEST_EVALUATIONS * first:
        return []
    selected = {
        row.algorithm.label: steps
        for row in rows
        if not (row.algorithm.is_fitted_at_once or row.algorithm.refines)
        and len(steps := _selected_steps(row)) >= _FEWEST_SELECTIONS
    }
    early = [
        f"{label} ({steps.count(first):,} of {len(steps):,})"
        for label, steps in selected.items()
        if 2 * steps.count(first) > len(steps)
    ]
    if not early:
        return []
    # Runs stay long enough for three quarters of each row's selections.
    enough = max(2 * first, *(steps[(3 * len(steps) - 1) // 4] for steps in selected.values()))
    advice = {"eval_every": max(1, first // _TIMES_AS_OFTEN), "steps": enough}
    text = (
        f"The first evaluation, at step {first:,}, was selected for most models of "
        f"{names.listing(early, _MOST_NAMED)}. On few rows, a network may be past its best by "
        "then. To evaluate sooner:"
    )
    return [Note(text, relaunch([w for k, v in advice.items() for w in ("--set", f"{k}={v}")]))]


def _selected_steps(row: Row) -> list[int]:
    """In order. A run that diverged is left out, as it may have had no later evaluation."""
    chosen = (each for by_trial in row.selections.values() for each in by_trial if each)
    return sorted(each.step for each in chosen if each.run_id not in row.diverged)
