"""Stands in for the data and the networks, where a refinement needs only kept predictions.

An input is then the number of a row, and a model looks that row's logits up.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from dgbench.api.hierarchy import Hierarchy
from dgbench.api.selection import Split
from dgbench.store.predictions import Predictions
from dgbench.training.data.label_scale import LabelScale
from dgbench.training.data.splits import Rows
from dgbench.training.refining.parents import Parent
from dgbench.training.refining.rows import RefiningData, RowFacts


class LookUp(nn.Module):
    def __init__(self, parent: Parent) -> None:
        super().__init__()
        assert parent.step is not None
        predictions = parent.predictions()
        logits = torch.from_numpy(np.concatenate(list(predictions.logits_at(parent.step).values())))
        if scale := _scale_of(predictions):
            logits = scale.standardised(logits)
        # In a function, so that copies share it and it is no part of the model's state.
        self._logits_of: Callable[[torch.Tensor], torch.Tensor] = lambda rows: logits[rows]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._logits_of(x)


@dataclass
class KeptLabels:
    """The rows of a run's predictions, one split after another."""

    evaluated: dict[Split, Rows]
    labels: NDArray[Any]
    label_scale: LabelScale | None
    hierarchy: Hierarchy | None
    coarse_domains: tuple[str, ...]
    score_histograms: bool
    subgroups: Rows | None
    n_subgroups: int


def kept_labels(parent: Parent, predictions: Predictions) -> KeptLabels:
    spec, splits = parent.run.spec, predictions.splits
    ends = np.cumsum([0, *(len(each.labels) for each in splits.values())])
    subgroups = [each.subgroups for each in splits.values() if each.subgroups is not None]
    return KeptLabels(
        evaluated={s: np.arange(*span) for s, span in zip(splits, pairwise(ends), strict=True)},
        labels=np.concatenate([each.labels for each in splits.values()]),
        label_scale=_scale_of(predictions),
        hierarchy=spec.hierarchy,
        coarse_domains=spec.hierarchy.coarse_domains if spec.hierarchy else (),
        score_histograms=spec.score_histograms,
        subgroups=np.concatenate(subgroups) if subgroups else None,
        n_subgroups=parent.result.sums["subgroup_examples"].shape[-1] if subgroups else 0,
    )


def row_numbers(parent: Parent, kept: KeptLabels) -> RefiningData:
    facts = RowFacts(
        classes=parent.run.dataset.classes,
        labels=kept.labels,
        label_scale=kept.label_scale,
        subgroups=kept.subgroups,
        subgroup_names=tuple(f"subgroup {number}" for number in range(kept.n_subgroups)),
        units=None,
        validation={each: kept.evaluated[each, "out"] for each in parent.run.roles.sources},
    )
    cpu = torch.device("cpu")
    return RefiningData(
        facts=facts, evaluated=kept.evaluated, training=None, read=_read, device=cpu
    )


def _scale_of(predictions: Predictions) -> LabelScale | None:
    return LabelScale(*predictions.label_scale) if predictions.label_scale else None


def _read(batches: Sequence[Rows]) -> Iterator[torch.Tensor]:
    return map(torch.tensor, batches)
