"""The base class of metrics."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dgbench.errors import InputError

#: Named sums over a split's examples. Each array is [checkpoints, classes].
Sums: TypeAlias = Mapping[str, NDArray[np.float64]]
#: One score for each checkpoint.
Scores: TypeAlias = NDArray[np.float64]

#: The sums that this release stores.
SUMS = ("examples", "correct", "predicted", "loss")
#: Stored as well where there is a label hierarchy. Their last axis is the groups.
GROUP_SUMS = ("group_examples", "group_correct", "group_loss", "within_group_loss")
#: Stored with `score_histograms`. They have a further axis of `SCORE_BINS`: how many examples of
#: the class, and of the others, had each score for that class, from lowest to highest.
SCORE_SUMS = ("positive_scores", "negative_scores")
#: Stored with those, with a further axis of `CONFIDENCE_BINS` equal ranges of the top probability.
CONFIDENCE_SUMS = ("confidence_examples", "confidence_correct", "confidence_total")
#: With a further axis for the dataset's subgroups or, if it has none, its domains.
SUBGROUP_SUMS = ("subgroup_examples", "subgroup_correct")
HISTOGRAM_SUMS = (*SCORE_SUMS, *CONFIDENCE_SUMS)
ALL_SUMS = (*SUMS, *GROUP_SUMS, *HISTOGRAM_SUMS, *SUBGROUP_SUMS)
SCORE_BINS, CONFIDENCE_BINS = 2048, 15


class Metric(ABC):
    """A pure function of the sums that runs store, so a new one applies to finished sweeps.

    The sums, per class: `examples`, `correct`, `predicted` (how often the class was the answer)
    and `loss` (cross-entropy). Sums of several domains are added to score them together.
    """

    plugin_kind: ClassVar[str] = "metric"
    #: The sums that `compute` reads.
    needs: ClassVar[tuple[str, ...]] = ("examples", "correct")
    higher_is_better: ClassVar[bool] = True
    #: Whether scores are fractions of 1, which tables show in percent.
    percent: ClassVar[bool] = True
    #: Whether a rule should score the sources as one set, and not average their scores.
    pools_sources: ClassVar[bool] = False

    def applies_to(self, sums: Sums) -> bool:
        """False for a split whose labels leave it undefined. Rules then pass over that source."""
        return True

    def note(self, classes: Sequence[str]) -> str | None:
        """What a table of it should say."""
        return None

    @abstractmethod
    def compute(self, sums: Sums) -> Scores:
        """Reduces the last axis, which is the classes."""

    def __call__(self, sums: Sums) -> Scores:
        needed = _Needed((name, sums[name]) for name in self.needs)
        checkpoints, classes = needed[self.needs[0]].shape[:2]
        if checkpoints == classes > 1:  # then reducing the wrong axis would give the right shape
            self({name: values[:1] for name, values in needed.items()})
        scores = np.asarray(self.compute(needed), dtype=np.float64)
        if scores.shape != (checkpoints,):
            raise InputError("`compute` should reduce the class axis alone (axis=-1)")
        return scores


class _Needed(dict[str, NDArray[np.float64]]):
    def __missing__(self, name: str) -> NDArray[np.float64]:
        raise KeyError(f"the metric reads {name!r}, which is not in its `needs`")


def ones(checkpoints: int, classes: int) -> Sums:
    """Every sum, in its right shape, for trying a metric."""
    further = dict.fromkeys(SCORE_SUMS, (SCORE_BINS,)) | dict.fromkeys(SUBGROUP_SUMS, (4,))
    further |= dict.fromkeys(CONFIDENCE_SUMS, (CONFIDENCE_BINS,))
    return {name: np.ones((checkpoints, classes, *further.get(name, ()))) for name in ALL_SUMS}


def require_sums(reader: str, needs: Iterable[str], stored: Collection[str]) -> None:
    if missing := [name for name in needs if name not in stored]:
        if set(missing) <= set(GROUP_SUMS):
            raise InputError(f"{reader} needs a label hierarchy, and these data have none")
        raise InputError(
            f"{reader} needs the sums {', '.join(missing)}, but runs have only {', '.join(stored)}"
        )
