"""What a merge would add, and where the two sides disagree. It changes nothing."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dgbench.planning.plan import Plan
from dgbench.plugin_code.changes import differ_in_code
from dgbench.sharing.incoming import Incoming, Offer, figures_hash, subject_of
from dgbench.sharing.portable import OPTIONS_WITH_PATHS, without_local_paths
from dgbench.store import Store
from dgbench.store.kept import KeptFile, Listing
from dgbench.store.results import Result
from dgbench.store.runs import DamagedFileError

Provenance = Mapping[str, Any]

_IN_A_ROW: Any = dict.fromkeys(
    ["updates", "marks", "keep", "only_to_refine", "keeps_small_predictions"], True
) | {"recipe": set(OPTIONS_WITH_PATHS)}
#: What says where a sweep was launched, and changes none of its runs or tables.
_INCIDENTAL: Any = {
    **dict.fromkeys(["origin", "merged", "threads", "checkpoint_seconds", "replay"], True),
    **dict.fromkeys(["small_predictions", "runs_per_worker"], True),
    **dict.fromkeys(["plugin_files", "rule_plugins", "metric_plugins"], True),
    "declared": {"__all__": {"at", "trials_seen", "resized_after"}},
    "datasets": {
        "__all__": {
            **dict.fromkeys(["options", *OPTIONS_WITH_PATHS], True),
            **dict.fromkeys(["samples_sites", "has_units"], True),
            "algorithms": {"__all__": _IN_A_ROW | {"refines": {"base": _IN_A_ROW}}},
        }
    },
}


def is_same_sweep(first: Plan, second: Plan) -> bool:
    """Whether they have the same runs, code and tables, wherever they were launched."""
    ours, theirs = (
        without_local_paths(each).model_dump(exclude=_INCIDENTAL) for each in (first, second)
    )
    return ours == theirs


@dataclass
class Comparison:
    """Results are by run id, each with its algorithm and dataset."""

    #: Their results for runs that have none here.
    new: set[str] = field(default_factory=set)
    same: set[str] = field(default_factory=set)
    #: Among those: where their result comes with all the kept files that ours has, and more.
    better_kept: set[str] = field(default_factory=set)
    #: Their files that a result here lists too, but lacks.
    lost_files: list[KeptFile] = field(default_factory=list)
    #: The same code gave other figures, as it does on another device.
    other_figures: dict[str, str] = field(default_factory=dict)
    #: The results that cannot share a run or a row with the other side's, which have other code.
    contested_ours: dict[str, str] = field(default_factory=dict)
    contested_theirs: dict[str, str] = field(default_factory=dict)
    #: Their sweeps whose name is free here, or belongs to a damaged plan.
    new_sweeps: list[Plan] = field(default_factory=list)
    #: Pairs of our sweep and theirs, which differ and have one name.
    namesakes: list[tuple[Plan, Plan]] = field(default_factory=list)


class _Held(NamedTuple):
    provenance: Provenance
    subject: str


def compare(incoming: Incoming, store: Store) -> Comparison:
    found = Comparison()
    _compare_runs(incoming, store, found)
    ours = store.sweeps.readable_plans()
    if unmatched := found.new | found.contested_theirs.keys():
        for row in _rows([*ours, *incoming.plans]):
            if not row.isdisjoint(unmatched):
                _compare_row(row, incoming, store, found)
    found.new -= found.contested_theirs.keys()
    _name_by_rows(found, [*incoming.plans, *ours])
    by_folder = {store.sweeps.folder_of(plan.origin.name): plan for plan in ours}
    for theirs in incoming.plans:
        if not (namesake := by_folder.get(store.sweeps.folder_of(theirs.origin.name))):
            found.new_sweeps.append(theirs)
        elif not is_same_sweep(namesake, theirs):
            found.namesakes.append((namesake, theirs))
    return found


def _compare_runs(incoming: Incoming, store: Store, found: Comparison) -> None:
    for run_id, offer in incoming.offers.items():
        try:
            ours = store.runs.result(run_id)
        except DamagedFileError:
            ours = None
        if ours is None:
            found.new.add(run_id)
        elif differ_in_code(ours.provenance, offer.provenance):
            found.contested_ours[run_id] = found.contested_theirs[run_id] = offer.subject
        elif figures_hash(ours) != offer.figures_hash:
            found.other_figures[run_id] = offer.subject
        else:
            found.same.add(run_id)
            if offer.kept:
                _compare_files(offer, ours, store, found)


def _compare_files(offer: Offer, ours: Result, store: Store, found: Comparison) -> None:
    """A file joins our result only if that lists it. Otherwise their result has to come too."""
    run_id = offer.file.run_id
    listed = Listing.of(ours.provenance).files(run_id)
    here = {file for file in listed if store.kept.has(file, verify=True)}
    found.lost_files += (lost := [f for f in offer.kept if f in listed and f not in here])
    if _uses(ours.provenance, [*here, *lost]) < _uses(offer.provenance, offer.kept):
        found.better_kept.add(run_id)


def _uses(provenance: Provenance, files: Iterable[KeptFile]) -> set[object]:
    """The files' steps, with None for predictions, and the metrics that those steps are best by."""
    steps = {file.step for file in files}
    return {*steps, *(name for name, step in Listing.of(provenance).best.items() if step in steps)}


def _compare_row(row: set[str], incoming: Incoming, store: Store, found: Comparison) -> None:
    """Finds the results that would mix two versions of code in a row, in any of its runs."""
    ours, theirs = {}, {}
    for run_id in row - found.same - found.other_figures.keys():
        if offer := incoming.offers.get(run_id):
            theirs[run_id] = _Held(offer.provenance, offer.subject)
        with suppress(DamagedFileError):
            if result := store.runs.result(run_id, sums=()):
                ours[run_id] = _Held(result.provenance, subject_of(result))
    found.contested_ours |= _at_odds(ours, theirs.values())
    found.contested_theirs |= _at_odds(theirs, ours.values())


def _at_odds(results: Mapping[str, _Held], others: Iterable[_Held]) -> dict[str, str]:
    versions: list[Provenance] = []
    for other in others:
        if all(differ_in_code(other.provenance, known) for known in versions):
            versions.append(other.provenance)
    return {
        run_id: held.subject
        for run_id, held in results.items()
        if any(differ_in_code(held.provenance, version) for version in versions)
    }


def _name_by_rows(found: Comparison, plans: Iterable[Plan]) -> None:
    """A result knows only the kind of its dataset, such as `table`, and a plan knows its label."""
    disputes = [found.contested_ours, found.contested_theirs, found.other_figures]
    if any(disputes):
        for run in (run for plan in plans for run in plan.runs()):
            for subjects in disputes:
                if run.id in subjects:
                    subjects[run.id] = f"{run.algorithm.label} on {run.dataset.label}"


def _rows(plans: Iterable[Plan]) -> Iterator[set[str]]:
    """The run ids of each algorithm on each dataset."""
    for plan in plans:
        for dataset, algorithm in plan.rows():
            yield {run.id for run in plan.row_runs(dataset, algorithm)}
