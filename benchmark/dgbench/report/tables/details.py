"""Tables of details: the settings that were chosen, and the time that the runs took."""

import json
import math
from collections.abc import Mapping
from statistics import median

from dgbench.api.space import Value
from dgbench.importing.run_source import source_of
from dgbench.report.layout import HOLE, Table
from dgbench.report.scores.notes import Note, has_steps, is_tunable, rule_phrase
from dgbench.report.statistics.standings import Standings
from dgbench.selection.selector import Finished, Row, Selection


def choices_table(standings: Standings) -> Table:
    [score_set], measure = standings.score_sets, standings.measure
    rows = standings.rows
    trained = (row.algorithm.trained for row in rows.values())
    first, *others = [s for row in trained for each in row.searches for s in each if s] or [{}]
    fixed = {k: v for k, v in first.items() if all(k in s and s[k] == v for s in others)}
    body = []
    for label, row in rows.items():
        for target, by_trial in row.selections.items():
            for trial, chosen in enumerate(by_trial):
                cells = [HOLE] * 4
                if chosen:
                    own = {k: v for k, v in chosen.run.spec.hparams.items() if k not in fixed}
                    score = standings.units.number(chosen.value)
                    cells = [*_candidate_and_step(chosen), score, _as_text(own)]
                body.append([standings.marked(label), target, str(trial), *cells])
    caption = (
        f"{score_set.dataset}: the checkpoint chosen in each trial, and its {measure.label}. "
        f"Rule: {rule_phrase(measure.plan, measure.criteria, score_set.rule)}. "
        f"{score_set.budget}"
    )
    header = ["Algorithm", "Target", "Trial", "Candidate", "Step", "Score", "Hyperparameters"]
    which = "every run" + " that has any" * (
        not all(is_tunable(r.algorithm) for r in rows.values())
    )
    notes = [*([Note(f"In {which}: {_as_text(fixed)}.")] if fixed else []), *score_set.notes]
    table = Table(caption, header, body, notes, name_columns=2, ends_in_text=True)
    return table.explained(standings.marks, rows)


def _candidate_and_step(chosen: Selection) -> list[str]:
    """Each is empty where there was no choice."""
    row = chosen.run.algorithm
    if row.refines:
        return ["", ""]
    return [str(chosen.candidate) * is_tunable(row), str(chosen.step) * has_steps(row)]


def cost_table(standings: Standings) -> Table:
    [score_set], rows = standings.score_sets, standings.rows
    baseline, source = standings.comparison.baseline, source_of(standings.measure.plan)
    runs = [each for row in rows.values() for each in _runs(row)]
    devices = sorted({each.device for each in runs}) if source.records_device else []
    # A ratio of times on different machines would say nothing about the algorithms.
    had_neighbours = any(each.had_neighbours for each in runs)
    is_comparable = len(devices) == 1 and not had_neighbours
    unit = _median_seconds(rows[baseline]) if baseline in rows and is_comparable else math.nan
    body, has_refined = [], any(row.algorithm.refines for row in rows.values())
    for label, row in rows.items():
        lacking = len(row.gaps) + len(row.excused)
        total = math.nan if lacking else sum(each.seconds for each in _runs(row))
        ratio = _median_seconds(row) / unit if unit else math.nan
        body.append(
            [
                standings.marked(label),
                f"{len(_runs(row)) + lacking:,}",
                _duration(_median_seconds(row)),
                *([HOLE if math.isnan(ratio) else f"{ratio:.2f}"] if baseline in rows else []),
                _duration(total),
                *([_passes(row)] if has_refined else []),
            ]
        )
    header = ["Algorithm", "Runs", "Per run", *([f"× {baseline}"] * (baseline in rows)), "In all"]
    found = [f"Runs: all that this rule needs. Per run: {source.time_per_run}"]
    if has_refined:
        header.append("Prediction")
        found.append(
            "A refined row counts its base's runs too, and its time per run is theirs. Prediction: "
            "what its chosen models cost, in forward passes of one trained model. A backward pass "
            "counts as two."
        )
    if len(devices) > 1:
        found.append(f"These times cannot be compared, as they come from: {'; '.join(devices)}.")
    elif devices:
        found.append(f"Device: {devices[0]}.")
    if had_neighbours:
        found.append(
            "Runs that were trained side by side divide their worker's time, and not by their "
            "own costs. To compare costs, train with replay = false."
        )
    if any(math.isnan(each.seconds) for each in runs):
        found.append("Some runs did not record their time.")
    if any(row.gaps or row.excused for row in rows.values()):
        found.append("A row that lacks a run has no total.")
    found += [*score_set.rows[0].dataset.table_notes, *score_set.joint.caveats]
    caption = (
        f"{score_set.dataset}: the cost of training. Rule: {score_set.rule}. {score_set.budget}"
    )
    return Table(caption, header, body, list(map(Note, found))).explained(standings.marks, rows)


def _as_text(hparams: Mapping[str, Value]) -> str:
    return ", ".join(f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in hparams.items())


def _runs(row: Row) -> list[Finished]:
    return [*row.parents.values(), *row.finished.values()]


def _passes(row: Row) -> str:
    chosen = [each for by_trial in row.selections.values() for each in by_trial if each]
    if not (passes := {row.finished[each.run_id].passes for each in chosen}):
        return HOLE
    return " to ".join(dict.fromkeys(f"{each(passes):.3g}" for each in (min, max)))


def _median_seconds(row: Row) -> float:
    trained, diverged = row.parents or row.finished, row.diverged | row.unused_parents
    seconds = [each.seconds for run, each in trained.items() if run not in diverged]
    return median(seconds) if seconds and not any(map(math.isnan, seconds)) else math.nan


def _duration(seconds: float) -> str:
    if math.isnan(seconds):
        return HOLE
    if seconds < 0.05:
        return "<0.1 s"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
