"""A dataset as one tensor on the device, and a run's batches and evaluation splits within it."""

from collections import Counter

import numpy as np
import torch

from dgbench.api.batch import Batch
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
        self._sizes = [len(each.y) for each in examples]
        self._fixed_out = [each.out for each in examples]

    def split(self, domain: str, stratify: bool) -> tuple[Rows, Rows]:
        """The rows of `x` in the domain's "in" and "out" splits."""
        position = self.domains.index(domain)
        start = sum(self._sizes[:position])
        labels = self.labels[start : start + self._sizes[position]]
        inside, out = split_domain(labels, domain, self._trial, stratify, self._fixed_out[position])
        return start + inside, start + out


class RunData:
    def __init__(self, spec: RunSpec, data: TrialData) -> None:
        self._spec, self._data = spec, data
        self.device, self.labels, self.items = data.device, data.labels, data.items
        #: What every run evaluates, whatever the rules, so that sweeps can share it.
        self.evaluated: dict[Split, Rows] = {}
        #: By source domain.
        self.training: dict[str, Rows] = {}
        training = self.training
        for domain in data.domains:
            inside, self.evaluated[domain, "out"] = data.split(domain, spec.stratify)
            if domain in spec.held_out:
                self.evaluated[domain, "in"] = inside
            elif spec.fold:
                training[domain], self.evaluated[domain, "fold"] = split_fold(
                    inside, data.labels, spec.fold, spec.stratify
                )
            else:
                training[domain] = inside
        self._rows = np.concatenate(list(training.values()))
        self._preprocess = self._fit_preprocessing()
        labels = [data.labels[rows] for rows in training.values()]
        batch_size = int(spec.hparams["batch_size"])
        self._sampler = SAMPLERS[spec.sampler](labels, len(data.classes), batch_size)
        #: How many batches each stream has given.
        self.drawn: Counter[str] = Counter()
        self.task = Task(
            input_shape=tuple(data.x.shape[1:]),
            classes=data.classes,
            domains=tuple(training),
            steps=spec.steps,
            n_examples=len(self._rows),
            joint=torch.from_numpy(self._sampler.joint()),
        )

    def inputs(self, rows: Rows) -> torch.Tensor:
        return self._inputs(torch.from_numpy(rows).to(self.device))

    def draw(self, stream: str) -> Batch:
        seed = derive_seed("batches", self._spec.trial, self._spec.held_out, stream)
        positions = self._sampler.draw(seed, self.drawn[stream])
        self.drawn[stream] += 1
        rows, domains = self._rows[positions], self._sampler.domain_of(positions)
        columns = np.stack([rows, self._data.labels[rows], domains, positions])
        row, y, domain, index = torch.from_numpy(columns).to(self._data.device)  # one transfer
        sizes = tuple(np.bincount(domains, minlength=self.task.n_domains).tolist())
        return Batch(x=self._inputs(row), y=y, domain=domain, index=index, sizes=sizes)

    def _inputs(self, rows: torch.Tensor) -> torch.Tensor:
        x = self._data.x[rows]
        return x if self._preprocess is None else self._preprocess(x)

    def _fit_preprocessing(self) -> Preprocessing | None:
        dataset = self._data.dataset
        if type(dataset).fit_preprocessing is Dataset.fit_preprocessing:
            return None  # spares a copy of the training data
        return dataset.fit_preprocessing(self._data.x[torch.from_numpy(self._rows)])
