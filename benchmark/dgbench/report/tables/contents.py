"""Chooses which tables to make from the score sets."""

from collections.abc import Callable, Iterable, Sequence

from dgbench.report.layout import Layout, Table
from dgbench.report.scores.score_sets import ScoreSet
from dgbench.report.statistics.standings import Standings, by_dataset, over_datasets
from dgbench.report.tables.details import choices_table, cost_table
from dgbench.report.tables.differences import difference_table, having_baseline
from dgbench.report.tables.leaderboards import Gains, leaderboards
from dgbench.report.tables.summary import summary_table


def tables(
    score_sets: Sequence[ScoreSet], layout: Layout, show: Sequence[str] = (), gains: Gains = ()
) -> list[Table]:
    """Makes the tables in `show`: by default the scores, plus a summary of several datasets."""
    makers: dict[str, Callable[[], Iterable[Table]]] = {
        "scores": lambda: leaderboards(score_sets, gains, layout),
        "summary": lambda: map(summary_table, over_datasets(score_sets, layout)),
        "differences": lambda: map(
            difference_table, having_baseline(all_standings(score_sets, layout))
        ),
        "choices": lambda: map(choices_table, by_dataset(score_sets, layout)),
        "cost": lambda: map(cost_table, by_dataset(score_sets, layout)),
    }
    show = show or ["scores", *(["summary"] if _has_summary(score_sets) else [])]
    return [table for kind in dict.fromkeys(show) for table in makers[kind]()]


def all_standings(score_sets: Sequence[ScoreSet], layout: Layout) -> list[Standings]:
    """The standings of each score set, and then over all datasets if there are several."""
    overall = over_datasets(score_sets, layout) if _has_summary(score_sets) else []
    return [*by_dataset(score_sets, layout), *overall]


def _has_summary(score_sets: Sequence[ScoreSet]) -> bool:
    if score_sets[0].joint.no_summary:
        return False
    return score_sets[0].is_compared and len({score_set.dataset for score_set in score_sets}) > 1
