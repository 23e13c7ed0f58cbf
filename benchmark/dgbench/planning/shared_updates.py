"""Finds the runs that make the same updates, and so can be trained once.

They differ only in what is scored: in their weight averaging, or in their patience.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import TypeAlias

from dgbench.api.dataset import Dataset
from dgbench.planning.algorithms import AlgorithmEntry
from dgbench.planning.backbones import BackboneEntry
from dgbench.planning.plan import Run, SharedUpdates
from dgbench.seeds import digest

#: Runs that make the same updates.
Runs: TypeAlias = tuple[Run, ...]
#: Each run's averaging keeps its own copies of the weights.
MOST_TOGETHER = 8
_SCORING_FIELDS = {"algorithm", "average", "patience", "hparams"}


def shared_updates(
    label: str, rows: Mapping[str, AlgorithmEntry], dataset: Dataset, backbone: BackboneEntry
) -> SharedUpdates | None:
    """None for a row that is the only one to use its updates, and scores them in one way."""
    entry = rows[label]
    alike = [name for name, each in rows.items() if each.updating_class is entry.updating_class]
    if len(alike) == 1 and not entry.averaging:
        return None
    plain = AlgorithmEntry(entry.name, entry.cls).space(dataset, backbone.cls)
    own = entry.space(dataset, backbone.cls).keys() - plain.keys()
    return SharedUpdates(row=alike[0], scoring_hparams=tuple(sorted(own)))


def updates_key(run: Run) -> Hashable:
    """Equal for the runs of one sweep that can be trained together."""
    if not (shared := run.algorithm.updates):
        return run.id
    spec = run.spec
    hparams = {k: v for k, v in spec.hparams.items() if k not in shared.scoring_hparams}
    rest = spec.model_dump(mode="json", exclude=_SCORING_FIELDS)
    # Importing a plugin may change torch for the whole process, and only its own runs may feel it.
    imported = frozenset(each.plugin for each in run.algorithm.code or ())
    return run.dataset.label, run.candidate, shared.row, imported, digest([hparams, rest])


def trainings(runs: Iterable[Run]) -> Iterator[Runs]:
    """Groups a plan's runs by their updates. The groups keep the order of their first runs."""
    for _, nearby in itertools.groupby(runs, lambda run: (run.spec.trial, run.candidate)):
        groups: dict[Hashable, list[Run]] = defaultdict(list)
        for run in nearby:
            groups[updates_key(run)].append(run)
        for group in groups.values():
            for start in range(0, len(group), MOST_TOGETHER):
                yield tuple(group[start : start + MOST_TOGETHER])
