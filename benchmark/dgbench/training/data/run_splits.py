"""Which rows one run trains on and evaluates, and what it sees of their labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dgbench.api.selection import Split
from dgbench.hierarchy.run_labels import visible_labels
from dgbench.planning.spec import RunSpec
from dgbench.training.data.label_scale import LabelScale
from dgbench.training.data.splits import Rows, split_fold
from dgbench.training.data.trial_data import TrialData


class RunSplits:
    def __init__(self, spec: RunSpec, data: TrialData) -> None:
        self.trial, self.hierarchy = data, spec.hierarchy
        self.coarse_domains = spec.hierarchy.coarse_domains if spec.hierarchy else ()
        self.classes_of_rows = classes = visible_labels(data.labels, data.spans, spec.hierarchy)
        #: What every run evaluates, whatever the rules, so that sweeps can share it.
        self.evaluated: dict[Split, Rows] = {}
        #: By exactly labelled source, and by coarse source.
        self.training: dict[str, Rows] = {}
        self.coarse_training: dict[str, Rows] = {}
        units, unused = data.by_units(spec, classes), set(spec.unused)
        for domain in (each for each in data.domains if each not in unused):
            training = self.coarse_training if domain in self.coarse_domains else self.training
            inside, self.evaluated[domain, "out"] = (
                units.split(domain) if units else data.split(domain, spec, classes)
            )
            if domain in spec.held_out:
                self.evaluated[domain, "in"] = inside
            elif spec.fold:
                training[domain], self.evaluated[domain, "fold"] = (
                    units.split_fold(domain, spec.fold)
                    if units
                    else split_fold(inside, classes, spec.fold, spec.stratify)
                )
            else:
                training[domain] = inside
        #: What is scored: classes or, in regression, labels in their own units.
        self.labels: NDArray[Any] = classes if data.values is None else data.values
        self.label_scale = None
        if data.values is not None:
            self.label_scale = LabelScale.fit(
                data.values[np.concatenate([*self.training.values()])]
            )
