"""One table over all the datasets."""

import math

import numpy as np
import pandas as pd

from dgbench import names
from dgbench.report.layout import HOLE, Table
from dgbench.report.scores.measures import WHOLE
from dgbench.report.scores.notes import Note, over_trials, rule_phrase
from dgbench.report.statistics import verdicts
from dgbench.report.statistics.means import summarise
from dgbench.report.statistics.standings import Standings
from dgbench.report.tables import apart
from dgbench.report.tables.side_by_side import merged_notes
from dgbench.significance import paired


def summary_table(standings: Standings) -> Table:
    score_sets, measure, units = standings.score_sets, standings.measure, standings.units
    baseline = standings.comparison.baseline
    ranks, body = _ranks(standings), []
    for label in standings.shown:
        by_dataset = summarise(pd.DataFrame(standings.scores[label])).to_numpy()
        *cells, average = (units.cell(*pair) for pair in by_dataset)
        cells = [s.marked_average(label, c) for s, c in zip(score_sets, cells, strict=True)]
        rest = [units.number(_worst(standings, label)), _fixed(ranks.get(label, math.nan), 1)]
        if baseline:
            rest.append("" if label == baseline else _fixed(_improvement(standings, label), 2))
        body.append([standings.marked(label), *cells, standings.with_arrow(label, average), *rest])
    own = ["Avg", "Worst", "Rank", *(["P(better)"] if baseline else [])]
    datasets = [score_set.dataset for score_set in score_sets]
    header = ["Algorithm", *names.apart_from(["Algorithm", *own], datasets, "dataset"), *own]
    legend = (
        "Each dataset counts equally. Worst: the mean over datasets of the score on the "
        f"algorithm's worst target. Rank: its mean rank among {len(ranks)} on each dataset."
    )
    if baseline:
        legend += (
            f" P(better): the share of all datasets' trials in which it beat {baseline}, "
            "with a tie as half."
        )
    caption = (
        f"Summary: {measure.subject(measure.plan.datasets[0])}, {over_trials(measure.plan)}. "
        f"Rule: {rule_phrase(measure.plan, measure.criteria, standings.rule)}."
    )
    notes = [
        *verdicts.notes(standings),
        Note(f"{legend} Only Avg is tested."),
        *map(Note, verdicts.counted_twice(standings)),
        *merged_notes(score_sets),
    ]
    table = Table(caption, header, body, notes, standings.bold(1 + len(score_sets)))
    return apart.with_groups(table, apart.by_dataset(score_sets), score_sets[0], standings.layout)


def _worst(standings: Standings, label: str) -> float:
    if label not in standings.comparison.means:
        return math.nan
    worst = np.min if standings.measure.higher_is_better else np.max
    by_target = [
        score_set.scores[label][WHOLE].to_numpy().mean(axis=1) for score_set in standings.score_sets
    ]
    return float(np.mean([worst(means) for means in by_target]))


def _ranks(standings: Standings) -> dict[str, float]:
    complete = list(standings.comparison.means)
    if not complete:
        return {}
    means = [standings.scores[label].mean(axis=1) for label in complete]
    ranks = paired.mean_ranks(means, standings.measure.higher_is_better)
    return dict(zip(complete, ranks.tolist(), strict=True))


def _improvement(standings: Standings, label: str) -> float:
    scores, comparison = standings.scores, standings.comparison
    assert comparison.baseline is not None
    if standings.outdated & {label, comparison.baseline}:
        return math.nan
    return paired.probability_of_improvement(
        scores[label], scores[comparison.baseline], comparison.higher_is_better
    )


def _fixed(value: float, places: int) -> str:
    return HOLE if math.isnan(value) else f"{value:.{places}f}"
