"""Runs an import. The plan is saved last, so an import that is killed changes no table."""

import itertools
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dgbench import names
from dgbench.caller import flag, flag_key, under_flag
from dgbench.errors import InputError
from dgbench.files import names_in
from dgbench.importing import known
from dgbench.importing.assembly import SOURCE_HASH, Assembly, Entry
from dgbench.importing.grouping import tables_of
from dgbench.importing.scan import RESULTS, Found, Scanner, splits_of
from dgbench.importing.tally import Event, Tally
from dgbench.planning.plan import Origin, Plan
from dgbench.store import Store
from dgbench.store.results import Failure, Result, recorded_sums
from dgbench.store.runs import DamagedFileError

#: Wraps a long loop to show its progress. The string describes the loop.
Track = Callable[[Iterable[Any], str], Iterable[Any]]
_ERRORS = {
    Event.NOT_DONE: "DomainBed did not finish it: there is no done file",
    Event.CUT_SHORT: "its records stop before the last step",
}


@dataclass(frozen=True, kw_only=True)
class Request:
    folders: Sequence[Path]
    origin: Origin
    datasets: Collection[str] = ()
    ignored: Collection[str] = ()
    allow_missing: bool = False
    needs_done: bool = True


@dataclass(frozen=True)
class Summary:
    plan: Plan
    tally: Tally
    #: By table and row label: how many runs are "imported", "lacking" and "excused".
    counts: dict[tuple[str, str], Counter[str]]
    #: The new name of the earlier import, if it was kept because it has runs that this one lacks.
    earlier: str | None


def import_sweep(request: Request, store: Store, track: Track = lambda items, _: items) -> Summary:
    earlier = store.sweeps.plan(request.origin.name)
    if earlier and not earlier.imported_from:
        raise InputError(
            f"{earlier.origin.name} is a launched sweep; choose another name", flag_key("name")
        )
    tally = Tally()
    with tempfile.TemporaryFile() as spool:
        scanner = Scanner(spool, tally, request.ignored, request.needs_done)
        folders = track(_run_folders(request.folders), "Reading")
        runs = _filter_by_dataset([run for each in folders for run in scanner.runs(each)], request)
        tables = tables_of(runs, tally)
        if not tables:
            raise _nothing_found(request, tally)
        assembly = Assembly(tables, request.origin, tally, request.allow_missing)
        store.create()
        counts: dict[tuple[str, str], Counter[str]] = {}
        checksums = set()
        for entry in track(assembly.entries(), "Storing"):
            row = entry.run.dataset.label, entry.run.algorithm.label
            counts.setdefault(row, Counter())[kind := _store(entry, scanner, store)] += 1
            if kind == "imported":
                checksums.add(entry.found.checksum)
    kept_as = None
    if earlier and earlier != assembly.plan and _has_other_runs(earlier, checksums, store):
        kept_as = _rename(earlier, store)
    store.sweeps.save(assembly.plan)
    return Summary(assembly.plan, tally, counts, kept_as)


def _run_folders(sweeps: Sequence[Path]) -> list[Path]:
    found = []
    for sweep in {each.resolve(): each for each in sweeps}.values():
        inside = [sweep / name for name in names_in(sweep)]
        if (sweep / RESULTS).is_file():  # one run's folder, so its other files are not stray files
            inside = [sweep, *filter(Path.is_dir, inside)]
        found += inside
    return found


def _filter_by_dataset(runs: list[Found], request: Request) -> list[Found]:
    if not (runs and request.datasets):
        return runs
    with under_flag("dataset"):
        present = sorted({run.dataset for run in runs})
        wanted = {names.match(typed, present, "dataset") for typed in request.datasets}
    return [run for run in runs if run.dataset in wanted]


def _nothing_found(request: Request, tally: Tally) -> InputError:
    lines = [
        f"no runs to import from {names.listing(map(str, request.folders))}. A DomainBed sweep "
        f"has a folder for each run, with {RESULTS} and done, and a table needs runs that hold "
        "out one domain.",
        *(f"  {line}" for line in tally.lines()),
    ]
    deeper = (file for folder in request.folders for file in folder.glob(f"*/*/{RESULTS}"))
    if file := next(deeper, None):
        lines.append(f"There are runs in {file.parents[1]}; give that folder.")
    if tally.counts[Event.NOT_DONE]:
        lines.append(f"If the done files were not copied, add {flag('without-done', True)}.")
    return InputError("\n".join(lines))


def _store(entry: Entry, scanner: Scanner, store: Store) -> str:
    run, found = entry.run, entry.found
    provenance: dict[str, Any] = {"imported_from": known.TOOL, "source_hash": SOURCE_HASH}
    if found:
        provenance |= {"folder": found.folder, "seed": found.seed, "last_step": found.reached}
    domains = run.dataset.domains
    splits = splits_of(len(domains), [domains.index(name) for name in run.spec.held_out])
    if found and not found.fault:
        kind, evaluations = "imported", scanner.evaluations(found)
        provenance["checksum"] = found.checksum
        if evaluations["seconds"] is not None:
            provenance["seconds"] = evaluations["seconds"]
    elif entry.is_excused:  # a result without checkpoints, which no rule can choose
        kind, evaluations = "excused", {"steps": [], "accuracies": [[]] * len(splits), "log": []}
        provenance["excused"] = True
    else:
        if found and found.fault:
            error = _ERRORS[found.fault]
            store.runs.put(run.id, Failure(error=error, traceback="", provenance=provenance))
        return "lacking"
    result = Result(
        state="done",
        spec=run.spec.model_dump(mode="json"),
        provenance=provenance,
        steps=evaluations["steps"],
        splits=[(domains[index], part) for index, part in splits],
        sums=recorded_sums(np.array(evaluations["accuracies"], dtype=np.float64)),
        log=evaluations["log"],
    )
    store.runs.put(run.id, result)
    return kind


def _has_other_runs(earlier: Plan, checksums: Collection[str], store: Store) -> bool:
    for run in earlier.runs():
        with suppress(DamagedFileError):
            result = store.runs.result(run.id, sums=())
            if result and result.steps and result.provenance["checksum"] not in checksums:
                return True
    return False


def _rename(plan: Plan, store: Store) -> str:
    numbered = (f"{plan.origin.name}-earlier-{n}" for n in itertools.count(1))
    name = next(name for name in numbered if not store.sweeps.folder_of(name).exists())
    store.sweeps.save(plan.named(name))
    return name
