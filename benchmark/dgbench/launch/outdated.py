"""Finds the stored results that did not come from a sweep's present code."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress

from dgbench import names
from dgbench.caller import flag
from dgbench.planning.plan import Plan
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
        for algorithm in (each for each in dataset.with_bases if each.code != ()):
            check = algorithm.code_check()
            for run in plan.model_copy(update={"datasets": (dataset,)}).own_runs([algorithm.label]):
                with suppress(DamagedFileError, UnreadableFileError):
                    result = store.runs.result(run.id, sums=())
                    counts[algorithm.label] += bool(result and check.is_outdated(result.provenance))
            changes[algorithm.label] += check.changes
    for label, changed in changes.items():
        if changed:
            runs = names.count(counts[label], "run") if counts[label] else "some runs"
            what = names.listing(dict.fromkeys(changed), 5)
            yield label, f"{runs} of {label} came from another version of {what}"
