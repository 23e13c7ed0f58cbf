"""Importing a sweep that DomainBed trained."""

import os
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Sized
from pathlib import Path
from typing import Any

from dgbench import names
from dgbench.caller import flag
from dgbench.errors import InputError
from dgbench.importing.domainbed import Request, Summary, import_sweep
from dgbench.planning.plan import Origin
from dgbench.progress import SILENT, Count, Reporter
from dgbench.store import Store
from dgbench.workflow import lookup
from dgbench.workflow.commands import command


def import_domainbed(
    folders: Sequence[Path],
    name: str,
    store: Store,
    *,
    datasets: Sequence[str] = (),
    ignored: Sequence[str] = (),
    allow_missing: bool = False,
    without_done: bool = False,
    reporter: Reporter = SILENT,
) -> Summary:
    lookup.check_new_name(name)
    ignored = [key.lstrip("-") for key in ignored]
    words = [
        *(os.fsencode(folder.absolute()).decode(errors="replace") for folder in folders),
        f"--name={name}",
        *(f"--dataset={dataset}" for dataset in datasets),
        *(f"--ignore={key}" for key in ignored),
        *["--allow-missing"] * allow_missing,
        *["--without-done"] * without_done,
    ]
    request = Request(
        folders=folders,
        origin=Origin(name=name, text=f"dgbench import domainbed {shlex.join(words)}"),
        datasets=datasets,
        ignored=ignored,
        allow_missing=allow_missing,
        needs_done=not without_done,
    )

    def track(items: Iterable[Any], doing: str) -> Iterator[Any]:
        total = len(items) if isinstance(items, Sized) else None
        for done, item in enumerate(items):
            reporter.send(Count(doing, done, total))
            yield item

    try:
        summary = import_sweep(request, store, track)
    except OSError as error:
        place = error.filename or store.root
        raise InputError(f"cannot import: {place}: {error.strerror}") from error
    for warning in _warnings(summary, allow_missing):
        reporter.warn(warning)
    reporter.tell(f"To see it: {command('table', name, store)}")
    return summary


def _warnings(summary: Summary, allow_missing: bool) -> Iterator[str]:
    yield from summary.tally.lines()
    if lacking := sum(summary.counts.values(), Counter[str]())["lacking"]:
        allow = f"{flag('allow-missing', True)} chooses among the finished candidates, and "
        yield (
            f"the sweep lacks {names.count(lacking, 'run')}, and cells that need one stay empty. "
            f"Finish them and import again. Or else {'' if allow_missing else allow}a table with "
            f"{flag('trials', 'N')} reads only the first N trials"
        )
    if summary.earlier:
        yield (
            f"the earlier import named {summary.plan.origin.name} had runs that this one lacks, so "
            f"it is kept as {summary.earlier}"
        )
