"""Tables with a row for each dataset and target, and the algorithms or the rules as columns."""

from collections import defaultdict
from collections.abc import Sequence

from dgbench.report.layout import Layout, Table
from dgbench.report.notes import Note, budget_sentence, coverage, over_trials, rule_phrase
from dgbench.report.sheets import Sheet
from dgbench.report.tables import score_cells

#: The sheet and the algorithm that one dataset's cells of a column come from.
_Source = tuple[Sheet, str]


def across_algorithms(sheets: Sequence[Sheet], layout: Layout | None = None) -> list[Table]:
    """A table for each rule."""
    plan, criteria = sheets[0].measure.plan, sheets[0].measure.criteria
    tables = []
    for rule in criteria.rules:
        own = [sheet for sheet in sheets if sheet.rule == rule]
        columns = {name: [(s, label) for s in own] for label, name in _names(own, layout).items()}
        caption = f"Algorithms: {_subject(own[0])}. Rule: {rule_phrase(plan, criteria, rule)}."
        tables.append(_table(caption, columns, merged_notes(own), layout))
    return tables


def across_rules(sheets: Sequence[Sheet], layout: Layout | None = None) -> list[Table]:
    """A table for each algorithm."""
    plan, criteria = sheets[0].measure.plan, sheets[0].measure.criteria
    phrases = "; ".join(rule_phrase(plan, criteria, rule) for rule in criteria.rules)
    notes = [Note(f"Rules: {phrases}."), *merged_notes(sheets)]
    tables = []
    for label, marked in _names(sheets, layout).items():
        columns = {
            name + (" (ORACLE)" if rule.oracle else ""): [
                (sheet, label) for sheet in sheets if sheet.rule == name
            ]
            for name, rule in criteria.rules.items()
        }
        caption = f"{marked} under each rule: {_subject(sheets[0])}."
        tables.append(_table(caption, columns, notes, layout))
    return tables


def _names(sheets: Sequence[Sheet], layout: Layout | None) -> dict[str, str]:
    """By label. In an imported sweep, a dataset may lack some."""
    marked = {label: sheet.marked(label) for sheet in sheets for label in sheet.scores}
    return {label: marked[label] for label in (layout or Layout()).ordered(list(marked), {})}


def _subject(sheet: Sheet) -> str:
    plan = sheet.measure.plan
    return f"{sheet.measure.subject(plan.datasets[0])}, {over_trials(plan)}"


def _table(
    caption: str, columns: dict[str, list[_Source]], notes: Sequence[Note], layout: Layout | None
) -> Table:
    body = []
    for sources in zip(*columns.values(), strict=True):
        sheet, cells = sources[0][0], [score_cells(own, label, layout)[0] for own, label in sources]
        lone = len(sheet.targets) == 1
        for i, target in enumerate(sheet.targets if lone else [*sheet.targets, "Avg"]):
            body.append([f"{sheet.dataset}, {target}", *(column[i] for column in cells)])
    return Table(caption, ["Dataset, target", *columns], body, notes)


def merged_notes(sheets: Sequence[Sheet]) -> list[Note]:
    """Each note once, with the datasets and rules that it holds for, unless that is all of them."""
    plan = sheets[0].measure.plan
    budgets = {dataset.label: Note(budget_sentence(plan, dataset)) for dataset in plan.datasets}
    # By note, then dataset: the rules.
    holds: dict[Note, dict[str, tuple[str, ...]]] = defaultdict(lambda: defaultdict(tuple))
    for sheet in sheets:
        own_count = coverage(sheet.rows)
        for note in [budgets[sheet.dataset], *(n for n in sheet.notes if n != own_count)]:
            holds[note][sheet.dataset] += (sheet.rule,)
    n_datasets, n_rules = len({s.dataset for s in sheets}), len({s.rule for s in sheets})
    found = []
    for note, rules_of in holds.items():
        for rules in dict.fromkeys(rules_of.values()):
            datasets = [dataset for dataset in rules_of if rules_of[dataset] == rules]
            scope = [
                *([f"on {', '.join(datasets)}"] if len(datasets) < n_datasets else []),
                *([f"under {', '.join(rules)}"] if len(rules) < n_rules else []),
            ]
            prefix = f"({' '.join(scope)}) " if scope else ""
            found.append(Note(prefix + note.text, note.command))
    return [*found, coverage([row for sheet in sheets for row in sheet.rows])]
