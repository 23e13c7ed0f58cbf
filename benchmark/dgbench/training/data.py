"""A dataset as one tensor on the device, and a run's batches and evaluation splits within it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from dgbench.api.batch import Batch, CoarseBatch
from dgbench.api.dataset import Dataset, Preprocessing, checked_examples
from dgbench.api.selection import Split
from dgbench.api.task import Task
from dgbench.planning.spec import RunSpec
from dgbench.seeds import derive_seed
from dgbench.training.samplers import SAMPLERS
from dgbench.training.splits import Rows, split_domain, split_fold


class TrialData:
    """One trial's examples from all domains. Runs share it, and only ever receive copies."""

    def __init__(self, dataset: Dataset, trial: int, device: torch.device) -> None:
        self.domains = tuple(dataset.domains)
        self.classes = tuple(dataset.classes)
        self.device = device
        self.dataset = dataset
        examples = [checked_examples(dataset, domain, trial) for domain in self.domains]
        self.x = torch.from_numpy(np.concatenate([each.x for each in examples])).to(device)
        self.labels: Rows = np.concatenate([each.y for each in examples])
        given = np.concatenate(
            [np.full(len(e.y), -1) if e.item is None else e.item for e in examples]
        )
        #: What each row is a view of. One that the dataset does not number is a thing of its own.
        self.items: Rows = np.where(given < 0, -1 - np.arange(len(given)), given)
        self._trial = trial
        ends = np.cumsum([len(each.y) for each in examples]).tolist()
        self.spans = dict(zip(self.domains, map(slice, [0, *ends], ends), strict=True))
        self._fixed_out = {d: each.out for d, each in zip(self.domains, examples, strict=True)}

    def split(self, domain: str, stratify: bool, labels: Rows) -> tuple[Rows, Rows]:
        """The rows of `x` in the domain's "in" and "out" splits."""
        span, fixed_out = self.spans[domain], self._fixed_out[domain]
        inside, out = split_domain(labels[span], domain, self._trial, stratify, fixed_out)
        return span.start + inside, span.start + out


class _Pool:
    """The training rows of some domains, and the sampler that draws from them."""

    def __init__(
        self, spec: RunSpec, rows: Mapping[str, Rows], labels: Rows, n_labels: int
    ) -> None:
        self.rows, self._labels = np.concatenate(list(rows.values())), labels
        by_domain = [labels[each] for each in rows.values()]
        self.sampler = SAMPLERS[spec.sampler](by_domain, n_labels, int(spec.hparams["batch_size"]))

    def draw(self, seed: int, number: int) -> tuple[Rows, tuple[int, ...]]:
        """Each drawn example's row, label, domain and position; and the rows per domain."""
        positions = self.sampler.draw(seed, number)
        rows, domains = self.rows[positions], self.sampler.domain_of(positions)
        sizes = np.bincount(domains, minlength=len(self.sampler.sizes))
        return np.stack([rows, self._labels[rows], domains, positions]), tuple(sizes.tolist())


class RunData:
    def __init__(self, spec: RunSpec, data: TrialData, with_coarse_rows: bool = False) -> None:
        self._spec, self._data = spec, data
        self.device, self.items, self.hierarchy = data.device, data.items, spec.hierarchy
        self.coarse_domains = spec.hierarchy.coarse_domains if spec.hierarchy else ()
        #: By row. A coarse domain's are its groups, so nothing below can depend on its classes.
        self.labels = self._visible_labels()
        #: What every run evaluates, whatever the rules, so that sweeps can share it.
        self.evaluated: dict[Split, Rows] = {}
        #: By exactly labelled source.
        self.training: dict[str, Rows] = {}
        coarse: dict[str, Rows] = {}
        for domain in data.domains:
            training = coarse if domain in self.coarse_domains else self.training
            inside, self.evaluated[domain, "out"] = data.split(domain, spec.stratify, self.labels)
            if domain in spec.held_out:
                self.evaluated[domain, "in"] = inside
            elif spec.fold:
                training[domain], self.evaluated[domain, "fold"] = split_fold(
                    inside, self.labels, spec.fold, spec.stratify
                )
            else:
                training[domain] = inside
        self._exact = _Pool(spec, self.training, self.labels, len(data.classes))
        self._coarse = None
        if with_coarse_rows and spec.hierarchy:
            self._coarse = _Pool(spec, coarse, self.labels, spec.hierarchy.n_groups)
        self._preprocess = self._fit_preprocessing()
        #: How many batches each stream has given.
        self.drawn: Counter[str] = Counter()
        self.task = Task(
            input_shape=tuple(data.x.shape[1:]),
            classes=data.classes,
            domains=tuple(self.training),
            steps=spec.steps,
            n_examples=len(self._exact.rows),
            joint=torch.from_numpy(self._exact.sampler.joint()),
            hierarchy=spec.hierarchy and replace(spec.hierarchy, coarse_domains=tuple(coarse)),
            full_batches=spec.sampler == "full",
        )

    def inputs(self, rows: Rows) -> torch.Tensor:
        return self._inputs(torch.from_numpy(rows).to(self.device))

    def draw(self, stream: str) -> Batch:
        coarse = None
        if self._coarse:
            group, fields = self._draw(self._coarse, "coarse batches", stream)
            coarse = CoarseBatch(group=group, **fields)
        y, fields = self._draw(self._exact, "batches", stream)
        self.drawn[stream] += 1
        return Batch(y=y, coarse=coarse, **fields)

    def _draw(self, pool: _Pool, purpose: str, stream: str) -> tuple[torch.Tensor, dict[str, Any]]:
        seed = derive_seed(purpose, self._spec.trial, self._spec.held_out, stream)
        columns, sizes = pool.draw(seed, self.drawn[stream])
        row, label, domain, index = torch.from_numpy(columns).to(self.device)  # one transfer
        return label, {"x": self._inputs(row), "domain": domain, "index": index, "sizes": sizes}

    def _inputs(self, rows: torch.Tensor) -> torch.Tensor:
        x = self._data.x.index_select(0, rows)
        return x if self._preprocess is None else self._preprocess(x)

    def _visible_labels(self) -> Rows:
        if not self.hierarchy:
            return self._data.labels
        labels, group_of = self._data.labels.copy(), np.array(self.hierarchy.group_of)
        for span in map(self._data.spans.__getitem__, self.coarse_domains):
            labels[span] = group_of[labels[span]]
        return labels

    def _fit_preprocessing(self) -> Preprocessing | None:
        dataset = self._data.dataset
        if type(dataset).fit_preprocessing is Dataset.fit_preprocessing:
            return None  # spares a copy of the training data
        return dataset.fit_preprocessing(self._data.x[torch.from_numpy(self._exact.rows)])
