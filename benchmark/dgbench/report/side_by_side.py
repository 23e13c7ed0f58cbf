"""Tables with a row for each dataset and target, and the algorithms or the rules as columns."""

from collections import defaultdict
from collections.abc import Sequence

from dgbench.report.notes import Note, budget_sentence, over_trials, rule_phrase
from dgbench.report.sheets import Sheet
from dgbench.report.tables import Table, score_cells

#: The sheet and the algorithm that one dataset's cells of a column come from.
_Source = tuple[Sheet, str]


def across_algorithms(sheets: Sequence[Sheet]) -> list[Table]:
    """A table for each rule."""
    plan, criteria = sheets[0].measure.plan, sheets[0].measure.criteria
    tables = []
    for rule in criteria.rules:
        own = [sheet for sheet in sheets if sheet.rule == rule]
        columns = {own[0].marked(label): [(s, label) for s in own] for label in own[0].scores}
        caption = f"Algorithms: {_subject(own[0])}. Rule: {rule_phrase(plan, criteria, rule)}."
        tables.append(_table(caption, columns, _notes(own)))
    return tables


def across_rules(sheets: Sequence[Sheet]) -> list[Table]:
    """A table for each algorithm."""
    plan, criteria = sheets[0].measure.plan, sheets[0].measure.criteria
    phrases = "; ".join(rule_phrase(plan, criteria, rule) for rule in criteria.rules)
    notes = [Note(f"Rules: {phrases}."), *_notes(sheets)]
    tables = []
    for label in sheets[0].scores:
        columns = {
            name + (" (ORACLE)" if rule.oracle else ""): [
                (sheet, label) for sheet in sheets if sheet.rule == name
            ]
            for name, rule in criteria.rules.items()
        }
        caption = f"{sheets[0].marked(label)} under each rule: {_subject(sheets[0])}."
        tables.append(_table(caption, columns, notes))
    return tables


def _subject(sheet: Sheet) -> str:
    plan = sheet.measure.plan
    return f"{sheet.measure.subject(plan.datasets[0])}, {over_trials(plan)}"


def _table(caption: str, columns: dict[str, list[_Source]], notes: Sequence[Note]) -> Table:
    body = []
    for sources in zip(*columns.values(), strict=True):
        sheet, cells = sources[0][0], [score_cells(*source)[0] for source in sources]
        lone = len(sheet.targets) == 1
        for i, target in enumerate(sheet.targets if lone else [*sheet.targets, "Avg"]):
            body.append([f"{sheet.dataset}, {target}", *(column[i] for column in cells)])
    return Table(caption, ["Dataset, target", *columns], body, notes)


def _notes(sheets: Sequence[Sheet]) -> list[Note]:
    """Each note once, with the datasets and rules that it holds for, unless that is all of them."""
    plan = sheets[0].measure.plan
    budgets = {dataset.label: Note(budget_sentence(plan, dataset)) for dataset in plan.datasets}
    # By note, then dataset: the rules.
    holds: dict[Note, dict[str, tuple[str, ...]]] = defaultdict(lambda: defaultdict(tuple))
    for sheet in sheets:
        for note in [budgets[sheet.dataset], *sheet.notes]:
            holds[note][sheet.dataset] += (sheet.rule,)
    n_rules, found = len({sheet.rule for sheet in sheets}), []
    for note, rules_of in holds.items():
        for rules in dict.fromkeys(rules_of.values()):
            datasets = [dataset for dataset in rules_of if rules_of[dataset] == rules]
            scope = [
                *([f"on {', '.join(datasets)}"] if len(datasets) < len(budgets) else []),
                *([f"under {', '.join(rules)}"] if len(rules) < n_rules else []),
            ]
            prefix = f"({' '.join(scope)}) " if scope else ""
            found.append(Note(prefix + note.text, note.command))
    return found
