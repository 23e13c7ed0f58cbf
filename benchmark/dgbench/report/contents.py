"""Which tables a set of sheets gives."""

from collections.abc import Callable, Iterable, Sequence

from dgbench.report.details import choices_table, cost_table
from dgbench.report.differences import difference_table, having_baseline
from dgbench.report.layout import Layout, Table
from dgbench.report.sheets import Sheet
from dgbench.report.standings import Standings, by_dataset, over_datasets
from dgbench.report.summary import summary_table
from dgbench.report.tables import Gains, leaderboards


def tables(
    sheets: Sequence[Sheet], layout: Layout, show: Sequence[str] = (), gains: Gains = ()
) -> list[Table]:
    """By default the scores, and then the summary if there are several datasets."""
    makers: dict[str, Callable[[], Iterable[Table]]] = {
        "scores": lambda: leaderboards(sheets, gains, layout),
        "summary": lambda: map(summary_table, over_datasets(sheets, layout)),
        "differences": lambda: map(
            difference_table, having_baseline(all_standings(sheets, layout))
        ),
        "choices": lambda: map(choices_table, by_dataset(sheets, layout)),
        "cost": lambda: map(cost_table, by_dataset(sheets, layout)),
    }
    show = show or ["scores", *(["summary"] if _has_summary(sheets) else [])]
    return [table for kind in dict.fromkeys(show) for table in makers[kind]()]


def all_standings(sheets: Sequence[Sheet], layout: Layout) -> list[Standings]:
    """Of each sheet, and then over the datasets if there are several."""
    overall = over_datasets(sheets, layout) if _has_summary(sheets) else []
    return [*by_dataset(sheets, layout), *overall]


def _has_summary(sheets: Sequence[Sheet]) -> bool:
    return sheets[0].is_compared and len({sheet.dataset for sheet in sheets}) > 1
