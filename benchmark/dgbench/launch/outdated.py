"""Finds the stored results that did not come from a sweep's present code."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress

from dgbench import names
from dgbench.caller import flag
from dgbench.importing.run_source import source_of
from dgbench.planning.plan import AlgorithmPlan, DatasetPlan, Plan
from dgbench.plugin_code.changes import CodeCheck
from dgbench.selection.superseded import superseded_built_ins
from dgbench.store import Store
from dgbench.store.runs import DamagedFileError, UnreadableFileError


def warn_of_outdated_rows(plan: Plan, store: Store, warn: Callable[[str], None]) -> None:
    for label, sentence in outdated_rows(plan, store):
        warn(
            f"{sentence}. Nothing is discarded; to train {label} again, add {flag('rerun', label)}"
        )


def outdated_rows(plan: Plan, store: Store) -> Iterator[tuple[str, str]]:
    """Yields each such algorithm's label, with a sentence that says what has changed."""
    changes: dict[str, list[str]] = defaultdict(list)
    counts: Counter[str] = Counter()
    for dataset in plan.datasets:
        checked = [_checked(plan, dataset, row, store) for row in dataset.with_bases]
        for row, (check, count) in zip(dataset.with_bases, checked, strict=True):
            check.compare_with(other for other, _ in checked)
            counts[row.label] += count
            changes[row.label] += check.changes
            if source_of(plan).can_launch:
                changes[row.label] += superseded_built_ins(dataset, row)
    for label, changed in changes.items():
        if changed:
            runs = names.count(counts[label], "run") if counts[label] else "some runs"
            what = names.listing(dict.fromkeys(changed), 5)
            yield label, f"{runs} of {label} came from another version of {what}"


def with_outdated_marked(plan: Plan, store: Store) -> Plan:
    """The plan for a reader who lacks the files that show which results are outdated."""
    return plan.with_marks(
        {(d.label, row.label): _checked(plan, d, row, store)[0].marks for d, row in plan.rows()}
    )


def _checked(
    plan: Plan, dataset: DatasetPlan, row: AlgorithmPlan, store: Store
) -> tuple[CodeCheck, int]:
    """A check that has seen the row's results, and the number of outdated ones."""
    check, count = row.code_check(), 0
    for run in plan.row_runs(dataset, row) if row.code != () else ():
        with suppress(DamagedFileError, UnreadableFileError):
            result = store.runs.result(run.id, sums=())
            count += bool(result and check.is_outdated(result.provenance))
    return check, count
