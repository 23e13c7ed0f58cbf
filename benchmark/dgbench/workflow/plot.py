"""A plot of a sweep."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from dgbench.caller import flag, flag_key, flags
from dgbench.errors import InputError
from dgbench.planning.plan import Plan
from dgbench.progress import SILENT, Reporter
from dgbench.report.plots import charts, figures, sensitivity
from dgbench.report.scores.answers import predictions_reader
from dgbench.selection import selector
from dgbench.store import Store
from dgbench.workflow.declared import with_declared
from dgbench.workflow.scores import Query, read_score_sets, refuse_first, tell_notes


@dataclass(frozen=True)
class Plot:
    figure: Figure
    #: For a user who names no file.
    default_file: Path

    def save(self, file: Path) -> None:
        figures.save(lambda: self.figure, file)

    def png(self) -> bytes:
        return figures.encode(lambda: self.figure, "png", dpi=100)


def check_file_name(file: Path) -> None:
    if file.suffix[1:].casefold() not in figures.FORMATS:
        problem = f"{file}: the name should end in .{', .'.join(figures.FORMATS)}"
        raise InputError(problem, flag_key("out"))


def make_plot(
    plan: Plan,
    store: Store,
    query: Query,
    kind: str | None = None,
    log: str | None = None,
    reporter: Reporter = SILENT,
) -> Plot:
    """The scores' captions and notes go to `reporter`."""
    refuse_first(
        {
            f"{flag('by')} cannot be combined with {flags('kind', 'log', 'baseline', 'order')}": (
                query.by and (kind or log or query.baseline or query.order)
            ),
            f"{flags('classes', 'probe', 'rule-score', joined_by='and')} need {flag('by')}": (
                not (query.by or query.is_compared)
            ),
            f"{flag('log')} is for {flag('kind', 'curves')}": log and kind not in (None, "curves"),
        }
    )
    kind = kind or ("curves" if log else "differences")
    if query.by:
        score_sets = read_score_sets(plan, store, replace(query, rule_score=False))
        of_rules = replace(query, metric=None, classes=(), probe=False)
        rule_scores = read_score_sets(plan, store, of_rules) if query.rule_score else []
        draw = partial(sensitivity.draw, score_sets, rule_scores)
    else:
        keep = kind in charts.NEEDING_SCORED_RUNS
        score_sets = read_score_sets(plan, store, query, to_compare=True, keep_scored_runs=keep)
        score_sets = with_declared(score_sets, plan, store, query)
        read = selector.reader(store, score_sets[0].measure.criteria)
        if kind == "confusion":
            blocks = charts.confusion_blocks(score_sets, query.layout(), predictions_reader(store))
        else:
            blocks = charts.blocks(kind, score_sets, query.layout(), read, log)
        draw = partial(figures.stack, blocks)
    with figures.styled():
        figure = draw()
    for each in score_sets:
        tell_notes(each.caption(), query.layout().kept(each.notes), reporter)
    return Plot(figure, Path(f"{plan.origin.name}-{query.by or log or kind}.png".replace("/", "-")))
