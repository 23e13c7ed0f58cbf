"""The base class of metrics."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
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


def require_sums(reader: str, needs: Iterable[str], stored: Collection[str]) -> None:
    if missing := [name for name in needs if name not in stored]:
        if set(missing) <= set(GROUP_SUMS):
            raise InputError(f"{reader} needs a label hierarchy, and these data have none")
        raise InputError(
            f"{reader} needs the sums {', '.join(missing)}, but runs have only {', '.join(stored)}"
        )
