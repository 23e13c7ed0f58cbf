"""A sweep's tables, as text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dgbench.caller import flag, flags
from dgbench.errors import InputError
from dgbench.planning.plan import Plan
from dgbench.progress import SILENT, Reporter
from dgbench.report.tables import contents, differences, formats, side_by_side
from dgbench.report.tables.joint_csv import scores_frame
from dgbench.store import Store
from dgbench.workflow.leaderboards import read_leaderboards
from dgbench.workflow.scores import DATA_METRIC, Query, refuse_first, tell_notes


@dataclass(frozen=True, kw_only=True)
class TableStyle:
    """Which tables to make of the scores, and in what format."""

    format: str = "markdown"
    show: Sequence[str] = ()
    gains: Sequence[tuple[str, str]] = ()
    across: str | None = None
    standalone: bool = False
    caption: str | None = None
    label: str | None = None


def make_table(
    plan: Plan, store: Store, query: Query, style: TableStyle, reporter: Reporter = SILENT
) -> str:
    """A CSV has no room for captions and notes, so those go to `reporter`."""
    _check(query, style)
    layout = query.layout()
    if style.format == "csv" and not (query.metric or query.probe or query.rule_score):
        query = replace(query, metric=DATA_METRIC)
    if style.format == "csv" and "differences" not in style.show:
        score_sets = read_leaderboards(plan, store, query, reporter)
        for each in score_sets:
            tell_notes(each.caption(), layout.kept(each.notes), reporter)
        return formats.csv(scores_frame(score_sets))
    score_sets = read_leaderboards(
        plan,
        store,
        query,
        reporter,
        to_compare=not style.across,
        compared=[name for pair in style.gains for name in pair],
    )
    if (cause := score_sets[0].joint.no_summary) and (style.across or "summary" in style.show):
        raise InputError(f"these datasets cannot share a table, since {cause}")
    if style.format == "csv":
        every = differences.having_baseline(contents.all_standings(score_sets, layout))
        for table in map(differences.difference_table, every):
            tell_notes(table.caption, layout.kept(table.notes), reporter)
        return formats.csv(differences.difference_frame(every))
    if style.across == "algorithms":
        tables = side_by_side.across_algorithms(score_sets, layout)
    elif style.across == "rules":
        tables = side_by_side.across_rules(score_sets, layout)
    else:
        tables = contents.tables(score_sets, layout, style.show, style.gains)
    tables = [layout.trimmed(table).captioned(style.caption) for table in tables]
    if style.format == "latex":
        return formats.latex(tables, style.standalone, style.label)
    if style.format == "html":
        title = ", ".join(each.origin.name for each in query.sweeps(plan))
        return formats.html(tables, title if style.standalone else None)
    return formats.markdown(tables)


def _check(query: Query, style: TableStyle) -> None:
    is_csv, show, gains = style.format == "csv", set(style.show), style.gains
    is_divided = query.by or query.per_class or query.probe or query.classes
    is_untested = style.across or not query.is_compared
    dividing, scores = ("by", "classes", "per-class", "probe"), flag("show", "scores")
    testing = f"{flag('show')}, {flag('baseline')}, {flag('detect')} and {flag('order', 'score')}"
    untested = flags(*dividing, "per-domain", "rule-score", "across")
    refuse_first(
        {
            f"{flag('gain')} compares means, and a CSV has a line for each trial": gains and is_csv,
            f"{flag('gain')} adds a row to {scores}": gains and show and "scores" not in show,
            f"{flag('across')} cannot be combined with {flags(*dividing, 'gain')}, or with CSV": (
                style.across and (is_divided or gains or is_csv)
            ),
            f"{testing} cannot be combined with {untested}": (
                is_untested
                and (show - {"scores"} or query.baseline or query.detect or query.order == "score")
            ),
            f"{flag('bold')} cannot be combined with {untested}, or with CSV": (
                query.bold and (is_untested or is_csv)
            ),
            f"a CSV holds either {scores} or {flag('show', 'differences')}": (
                is_csv and show not in (set(), {"scores"}, {"differences"})
            ),
            "a CSV is unrounded and has no caption": (
                is_csv and (style.caption or query.digits is not None)
            ),
            f"{flag('standalone')} needs {flag('format', 'latex')} or html": (
                style.standalone and style.format not in ("latex", "html")
            ),
            f"{flag('label')} needs {flag('format', 'latex')}": (
                style.label and style.format != "latex"
            ),
            f"{flag('label')} takes letters, digits and : . _ -": (
                style.label and not re.fullmatch(r"[\w:.-]+", style.label, re.ASCII)
            ),
        }
    )
