"""Tables with a row for each dataset and target, and the algorithms or the rules as columns."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from dgbench import names
from dgbench.report.layout import Layout, Table
from dgbench.report.scores.notes import Note, coverage, over_trials, rule_phrase
from dgbench.report.scores.score_sets import ScoreSet, labels_of, marked_on_any, marks_of
from dgbench.report.tables import apart
from dgbench.report.tables.leaderboards import score_cells, target_columns

#: The score set and the algorithm that one dataset's cells of a column come from.
_Source = tuple[ScoreSet, str]


def across_algorithms(score_sets: Sequence[ScoreSet], layout: Layout | None = None) -> list[Table]:
    """A table for each rule."""
    plan, criteria = score_sets[0].measure.plan, score_sets[0].measure.criteria
    tables = []
    for rule in criteria.rules:
        own = [score_set for score_set in score_sets if score_set.rule == rule]
        columns = {name: [(s, label) for s in own] for label, name in _names(own, layout).items()}
        caption = f"Algorithms: {_subject(own)}. Rule: {rule_phrase(plan, criteria, rule)}."
        table = _table(caption, columns, merged_notes(own), layout)
        tables.append(table.explained(marks_of(own), labels_of(own)))
    return tables


def across_rules(score_sets: Sequence[ScoreSet], layout: Layout | None = None) -> list[Table]:
    """A table for each algorithm."""
    plan, criteria = score_sets[0].measure.plan, score_sets[0].measure.criteria
    phrases = "; ".join(rule_phrase(plan, criteria, rule) for rule in criteria.rules)
    notes = [Note(f"Rules: {phrases}."), *merged_notes(score_sets)]
    tables = []
    for label, marked in _names(score_sets, layout).items():
        columns = {
            name + (" (ORACLE)" if rule.oracle else ""): [
                (score_set, label) for score_set in score_sets if score_set.rule == name
            ]
            for name, rule in criteria.rules.items()
        }
        caption = f"{marked} under each rule: {_subject(score_sets)}."
        table = _table(caption, columns, notes, layout)
        tables.append(table.explained(marks_of(score_sets), [label]))
    return tables


def _names(score_sets: Sequence[ScoreSet], layout: Layout | None) -> dict[str, str]:
    """Each algorithm's displayed name, by label. A dataset may lack some of the algorithms."""
    ordered = (layout or Layout()).ordered(list(marked_on_any(score_sets)), {})
    marks = marks_of(score_sets)
    return {k: marks.marked(k) for k in [*ordered, *apart.labels(score_sets)]}


def _subject(score_sets: Sequence[ScoreSet]) -> str:
    measure = score_sets[0].measure
    if len({each.dataset for each in score_sets}) > 1:
        measure = measure.on_any()
    return f"{measure.subject(measure.plan.datasets[0])}, {over_trials(measure.plan)}"


def _table(
    caption: str, columns: dict[str, list[_Source]], notes: Sequence[Note], layout: Layout | None
) -> Table:
    body = []
    for sources in zip(*columns.values(), strict=True):
        score_set, cells = sources[0][0], [_cells(own, label, layout) for own, label in sources]
        single = len(score_set.targets) == 1
        for i, target in enumerate(target_columns(score_set)[: 1 if single else None]):
            body.append([f"{score_set.dataset}, {target}", *(column[i] for column in cells)])
    first = "Dataset, target"
    return Table(caption, [first, *names.apart_from([first], list(columns), "column")], body, notes)


def _cells(score_set: ScoreSet, label: str, layout: Layout | None) -> list[str]:
    """By target, and then their average. A single target stands for the average."""
    untested = apart.cells(score_set, label, layout or Layout())
    *cells, average = untested or score_cells(score_set, label, layout)[0]
    return [*(cells if len(cells) > 1 else []), score_set.marked_average(label, average)]


def merged_notes(score_sets: Sequence[ScoreSet]) -> list[Note]:
    """Lists each note once. A note that applies to only some datasets or rules names them."""
    budgets = {each.dataset: Note(each.budget) for each in score_sets}
    # By note, then dataset: the rules.
    applies_to: dict[Note, dict[str, tuple[str, ...]]] = defaultdict(lambda: defaultdict(tuple))
    for score_set in score_sets:
        own_count = coverage(score_set.rows)
        for note in [budgets[score_set.dataset], *(n for n in score_set.notes if n != own_count)]:
            applies_to[note][score_set.dataset] += (score_set.rule,)
    n_datasets, n_rules = len({s.dataset for s in score_sets}), len({s.rule for s in score_sets})
    found = []
    for note, rules_of in applies_to.items():
        for rules in dict.fromkeys(rules_of.values()):
            datasets = [dataset for dataset in rules_of if rules_of[dataset] == rules]
            scope = [
                *([f"on {', '.join(datasets)}"] if len(datasets) < n_datasets else []),
                *([f"under {', '.join(rules)}"] if len(rules) < n_rules else []),
            ]
            prefix = f"({' '.join(scope)}) " if scope else ""
            found.append(replace(note, text=prefix + note.text))
    return [*found, coverage([row for score_set in score_sets for row in score_set.rows])]
