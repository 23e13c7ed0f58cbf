"""The plots by name. The plot of scores against a hyperparameter is in sensitivity.py."""

from collections.abc import Sequence

from dgbench.report.layout import Layout
from dgbench.report.plots import example_plots, score_plots, search_plots
from dgbench.report.plots.figures import Block
from dgbench.report.scores.answers import ReadPredictions
from dgbench.report.scores.score_sets import ScoreSet
from dgbench.report.statistics.confusion import all_confusions
from dgbench.report.statistics.standings import Standings, by_dataset
from dgbench.report.tables.contents import all_standings
from dgbench.report.tables.differences import having_baseline
from dgbench.selection.selector import Reader

KINDS = ("differences", "heatmap", "curves", "validation", "candidates", "confusion")
#: These draw every candidate, so their score sets must be made with `keep_scored_runs`.
NEEDING_SCORED_RUNS = ("validation", "candidates")


def blocks(
    kind: str, score_sets: Sequence[ScoreSet], layout: Layout, read: Reader, log: str | None = None
) -> list[Block]:
    if kind == "differences":
        every = having_baseline(all_standings(score_sets, layout))
    else:
        every = by_dataset(score_sets, layout)
    return [block(kind, standings, read, log) for standings in every]


def confusion_blocks(
    score_sets: Sequence[ScoreSet], layout: Layout, read: ReadPredictions
) -> list[Block]:
    every = by_dataset(score_sets, layout)
    found, notes = all_confusions(every, read)
    groups = ([each for each in found if each.standings is standings] for standings in every)
    return [example_plots.confusion(group, notes) for group in groups if group]


def has_something_to_show(kind: str, standings: Standings) -> bool:
    """False if the plot would be empty. A report leaves such a plot out."""
    if kind == "candidates" and standings.measure.plan.candidates < 2:
        return False
    return any(row.finished for row in standings.rows.values())


def block(kind: str, standings: Standings, read: Reader, log: str | None = None) -> Block:
    if kind == "curves":
        return (
            search_plots.logged(standings, read, log)
            if log
            else search_plots.curves(standings, read)
        )
    return {
        "differences": score_plots.differences,
        "heatmap": score_plots.heat_map,
        "validation": search_plots.validation,
        "candidates": search_plots.candidates,
    }[kind](standings)
