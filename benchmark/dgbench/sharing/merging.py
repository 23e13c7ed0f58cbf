"""Carries out a merge. Plans are saved last, and a merge that was killed can be run again."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from dgbench import names
from dgbench.errors import InputError
from dgbench.files import write_atomically
from dgbench.planning.plan import Plan
from dgbench.progress import Count, Reporter
from dgbench.sharing.comparison import Comparison, is_same_sweep
from dgbench.sharing.incoming import Incoming
from dgbench.store import Store
from dgbench.store.displaced import Displaced

Side: TypeAlias = Literal["ours", "theirs"]


@dataclass(frozen=True, kw_only=True)
class Merged:
    """What a merge did."""

    #: How many of their results were taken, were here already, and gave way to ours.
    taken: int
    already_here: int
    declined: int
    #: How many of our results were set aside.
    replaced: int
    #: The names here of the sweeps that were taken.
    sweeps: list[str] = field(default_factory=list)
    #: Our sweeps that gave up their name: the new name, by the old.
    renamed: dict[str, str] = field(default_factory=dict)
    #: Each of their files that failed its check, with the reason.
    refused: list[str] = field(default_factory=list)
    #: A store that holds whatever was replaced.
    set_aside: Path | None = None
    #: How many kept files were taken.
    kept_files: int = 0

    def __str__(self) -> str:
        counts = [f"Took {names.count(self.taken, 'result')}"]
        counts[0] += f" and {names.count(self.kept_files, 'kept file')}" * bool(self.kept_files)
        counts += [f"{self.already_here:,} already here"] * bool(self.already_here)
        counts += [f"{self.declined:,} declined"] * bool(self.declined)
        counts += [f"{self.replaced:,} of ours replaced"] * bool(self.replaced)
        counts += [f"{names.count(len(self.refused), 'bad file')} left out"] * bool(self.refused)
        lines = [f"{'; '.join(counts)}."]
        lines += [f"Sweeps taken: {names.listing(self.sweeps)}."] * bool(self.sweeps)
        lines += [f"Our {old} is now named {new}." for old, new in self.renamed.items()]
        lines += [f"What was replaced is in {self.set_aside}"] * bool(self.set_aside)
        return "\n".join(lines)


def changes(found: Comparison, keep: Side | None) -> tuple[set[str], set[str]]:
    """The ids of the results to take, and of those of ours that give way."""
    if keep == "ours":
        return found.new, set()
    if keep is None:
        return found.new | found.better_kept, found.better_kept
    either = found.better_kept | set(found.other_figures)
    return found.new | either | set(found.contested_theirs), either | set(found.contested_ours)


def merge(
    incoming: Incoming, found: Comparison, store: Store, keep: Side | None, reporter: Reporter
) -> Merged:
    taken, replaced = changes(found, keep)
    store.create()
    displaced = Displaced(store)
    for run_id in replaced - taken:
        displaced.take_run(run_id)
    for done, run_id in enumerate(sorted(taken)):
        reporter.send(Count("Merging", done, len(taken)))
        content = incoming.content_of(offer := incoming.offers[run_id])
        displaced.take_run(run_id, offer.provenance)  # also a failure, or a damaged result
        write_atomically(store.runs.path(run_id, offer.file.state), content)
    files = {*found.lost_files, *(file for each in taken for file in incoming.offers[each].kept)}
    for done, file in enumerate(files):
        reporter.send(Count("Copying", done, len(files)))
        write_atomically(store.kept.path(file), incoming.content_of_kept(file))
    sweeps, renamed = [], {}
    for plan in found.new_sweeps:
        displaced.take_sweep(plan.origin.name)
        store.sweeps.save(plan)
        sweeps.append(plan.origin.name)
    # A sweep that loses its name stays under another if it has runs of its own, or they would be
    # in no sweep.
    for ours, theirs in found.namesakes:
        if keep == "theirs":
            if name := _second_name(ours, theirs, "ours", store):
                store.sweeps.hand_over(ours, name)
                renamed[ours.origin.name] = name
            displaced.take_sweep(ours.origin.name)
            store.sweeps.save(theirs)
            sweeps.append(theirs.origin.name)
        elif name := _second_name(theirs, ours, "theirs", store):
            store.sweeps.save(theirs.named(name))
            sweeps.append(name)
    return Merged(
        taken=len(taken),
        already_here=len(found.same - taken),
        declined=len(incoming.offers) - len(taken | found.same),
        replaced=len(replaced),
        sweeps=sweeps,
        renamed=renamed,
        refused=incoming.refused,
        set_aside=displaced.folder,
        kept_files=len(files),
    )


def _second_name(loser: Plan, winner: Plan, side: Side, store: Store) -> str | None:
    """None if the winner has all its runs, or an earlier merge has given it such a name."""
    if {run.id for run in loser.runs()} <= {run.id for run in winner.runs()}:
        return None
    for name in _numbered(f"{loser.origin.name}-{side}"):
        if not store.sweeps.folder_of(name).exists():
            return name
        with suppress(InputError):
            if (earlier := store.sweeps.plan(name)) and is_same_sweep(earlier, loser):
                break
    return None


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}-{number}" for number in itertools.count(2))
