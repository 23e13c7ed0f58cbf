"""Packing a sweep's results, and merging another store or a pack into this one."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from dgbench import names
from dgbench.caller import flag
from dgbench.errors import InputError
from dgbench.launch.outdated import outdated_rows, with_outdated_marked
from dgbench.launch.prepare import writing_to
from dgbench.launch.slurm.queue import read_queue
from dgbench.planning.plan import Plan
from dgbench.progress import SILENT, Count, Reporter
from dgbench.sharing import merging
from dgbench.sharing.comparison import Comparison, compare
from dgbench.sharing.incoming import MAX_NUMBERS, read_incoming
from dgbench.sharing.merging import Merged, Side
from dgbench.sharing.portable import paths_in_ids, without_local_paths
from dgbench.store import Store, packs
from dgbench.store.kept import KeptFile, Listing
from dgbench.store.results import Result
from dgbench.store.runs import DamagedFileError
from dgbench.store.sources import open_source
from dgbench.workflow.commands import command, relaunch_command

_MOST_LISTED = 20


@dataclass(frozen=True)
class Packed:
    file: Path
    results: int
    size: int
    kept_files: int = 0


def pack_sweep(
    plan: Plan,
    store: Store,
    out: Path,
    force: bool = False,
    reporter: Reporter = SILENT,
    kept: Collection[str] = (),
) -> Packed:
    """`kept` are the kinds of kept file that go with the results."""
    if out.exists() and not force:
        raise InputError(
            f"{out} exists; choose another {flag('out')}, or add {flag('force', True)}"
        )
    name, portable = plan.origin.name, without_local_paths(with_outdated_marked(plan, store))
    if len(run_ids := [run.id for run in plan.runs()]) > packs.MAX_RUNS:
        raise InputError(f"a pack can have at most {packs.MAX_RUNS:,} runs, and {name} has more")
    packed, files, without = [], list[KeptFile](), Counter[str]()

    def results() -> Iterator[tuple[str, Result]]:
        for done, run_id in enumerate(run_ids):
            reporter.send(Count("Packing", done, len(run_ids)))
            if result := _result_to_pack(run_id, store, reporter):
                packed.append(run_id)
                listed = Listing.of(result.provenance).files(run_id) if kept else []
                sound = [f for f in listed if f.kind in kept and store.kept.has(f, verify=True)]
                files.extend(sound)
                without.update(set(kept).difference(file.kind for file in sound))
                yield run_id, result
        if not packed:
            raise InputError(f"{name} has no results to pack")

    try:
        packs.write_pack(out, portable, results(), _contents(files, store, reporter))
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from error
    if lacking := len(run_ids) - len(packed):
        reporter.warn(
            f"the pack lacks {lacking:,} of {names.count(len(run_ids), 'run')}, which have no "
            f"result. To see why: {command('sweep status', name, store)}"
        )
    for kind, runs in sorted(without.items()):
        reporter.warn(f"the pack has no {kind} for {names.count(runs, 'run')}, which lack them")
    asked = {kind for _, row in plan.rows() for kind in row.keep}
    for kind in sorted(asked.difference(kept)):
        reporter.tell(f"The kept {kind} are left out; {flag('kept', kind)} adds them.")
    for label, sentence in outdated_rows(plan, store):
        reporter.warn(
            f"{sentence}. The tables of the pack's readers will mark that. "
            f"To train {label} again: {relaunch_command(plan, store, ['--rerun', label])}"
        )
    if paths := paths_in_ids(portable):
        reporter.warn(
            f"the pack names {names.listing(paths, 5)}: a path that a plugin takes as text, and "
            "not as a `Path`, is part of the run ids"
        )
    return Packed(out, len(packed), out.stat().st_size, len(files))


def _contents(
    files: list[KeptFile], store: Store, reporter: Reporter
) -> Iterator[tuple[KeptFile, bytes]]:
    sizes = [file.checksum.size for file in files]
    if max(sizes, default=0) > packs.MAX_FILE_BYTES or sum(sizes) > packs.MAX_UNPACKED_BYTES:
        raise InputError(
            f"the kept files have {sum(sizes):,} bytes, and the largest {max(sizes):,}. A pack "
            f"takes {packs.MAX_UNPACKED_BYTES:,} and {packs.MAX_FILE_BYTES:,}; share the store's "
            "folder instead, which merges in the same way"
        )
    for done, file in enumerate(files):
        reporter.send(Count("Packing kept files", done, len(files)))
        yield file, store.kept.read(file)


def _result_to_pack(run_id: str, store: Store, reporter: Reporter) -> Result | None:
    try:
        result = store.runs.result(run_id)
    except DamagedFileError as error:
        reporter.warn(f"{error}, and is left out")
        return None
    if result and sum(values.size for values in result.sums.values()) > MAX_NUMBERS:
        raise InputError(f"run {run_id}: a result in a pack can have {MAX_NUMBERS:,} numbers")
    return result and replace(result, provenance=without_local_paths(result.provenance))


def merge_store(
    source: Path, store: Store, keep: Side | None = None, reporter: Reporter = SILENT
) -> Merged:
    """It never changes `source`. Without `keep`, a conflict raises InputError before any change."""
    if source.exists() and store.root.exists() and source.samefile(store.root):
        raise InputError(f"{source} is this store; {flag('store')} names the one to merge into")
    with open_source(source) as opened:
        incoming = read_incoming(opened, reporter)
        for line in _first(incoming.refused):
            reporter.warn(f"left out of {source}: {line}")
        found = compare(incoming, store)
        conflicts = _first([*_code_conflicts(found), *_name_conflicts(found)])
        if conflicts and not keep:
            raise InputError(
                "\n  ".join([f"{source} conflicts with the store {store.root}:", *conflicts])
                + f"\nNothing was changed. Add {flag('keep', 'ours')} to take only the rest, or "
                f"{flag('keep', 'theirs')} to take everything and set aside what it replaces"
            )
        _refuse_if_in_use(found, store, keep)
        with writing_to(store):
            merged = merging.merge(incoming, found, store, keep, reporter)
    for line in conflicts:
        reporter.warn(f"{line}; kept {keep}")
    for subject, runs in Counter(found.other_figures.values()).items():
        reporter.warn(
            f"{subject}: the same code gave other figures in {names.count(runs, 'run')}, as "
            f"another device or version of torch can; kept {keep or 'ours'}"
        )
    return merged


def _code_conflicts(found: Comparison) -> Iterator[str]:
    ours, theirs = Counter(found.contested_ours.values()), Counter(found.contested_theirs.values())
    for subject in sorted(ours | theirs):
        yield (
            f"{subject}: different code made {names.count(ours[subject], 'result')} here and "
            f"{theirs[subject]:,} there"
        )


def _name_conflicts(found: Comparison) -> Iterator[str]:
    for ours, theirs in found.namesakes:
        here, there = ({run.id for run in plan.runs()} for plan in (ours, theirs))
        how = f"{names.count(len(here - there), 'run')} only here, {len(there - here):,} only there"
        if here == there:
            how = "the same runs, but other code, labels or rules"
        yield f"two different sweeps are named {ours.origin.name}: {how}"


def _refuse_if_in_use(found: Comparison, store: Store, keep: Side | None) -> None:
    """A worker would write over a merged result, and a launch needs its sweep's folder."""
    taken, replaced = merging.changes(found, keep)
    if active := store.claims.active((taken | replaced).__contains__):
        raise InputError(
            f"a launch is training {names.count(len(active), 'run')} that the merge would write; "
            "wait for it, or cancel it. Nothing was changed"
        )
    losing = [ours for ours, _ in found.namesakes if keep == "theirs"]
    for name in (plan.origin.name for plan in [*losing, *found.new_sweeps]):
        queue = read_queue(launches := store.sweeps.launches(name))
        if any(queue.cannot_tell(each) or queue.is_live(each) for each in launches):
            cancel = command("sweep cancel", name, store)
            raise InputError(f"{name} may still be running. To stop it: {cancel}")


def _first(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LISTED
    return [*lines[:_MOST_LISTED], *([f"and {more:,} more"] if more > 0 else [])]
