"""What a process loads once and uses for many runs: plugins, datasets and their tensors."""

import importlib.metadata
import platform
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import torch

from dgbench.api.dataset import Dataset
from dgbench.api.images import digests_taken_once
from dgbench.errors import InputError
from dgbench.planning.algorithms import AlgorithmEntry, algorithm_entry
from dgbench.planning.backbones import BackboneEntry, stored_backbone
from dgbench.planning.datasets import open_dataset
from dgbench.planning.frozen import FrozenView
from dgbench.planning.plan import Plan, Run
from dgbench.planning.source_hash import source_hash
from dgbench.planning.spec import Component
from dgbench.training import devices
from dgbench.training.data.frozen import FrozenFeatures
from dgbench.training.data.images import last_edit
from dgbench.training.data.trial_data import TrialData
from dgbench.training.trainer import Trainer, backbone_maker


class RunBuilder:
    def __init__(self, plan: Plan, device: torch.device, rehearsal: bool = False) -> None:
        """A rehearsal builds runs but does not train them, so it fills no cache."""
        self.plan, self.device, self._rehearsal = plan, device, rehearsal
        self.registry = plan.registry()
        self.registry.require_files()
        self._datasets: dict[str, Dataset] = {}
        self._data: dict[str, tuple[int, TrialData]] = {}
        # Hashed now, as the code is imported. The files may be edited while a worker runs.
        self._source_hashes = {
            (dataset.label, algorithm.label): source_hash(
                *self._entry(algorithm.component, algorithm.average).classes,
                self.registry.load("backbone", dataset.backbone.name),
            )
            for dataset in plan.datasets
            for algorithm in dataset.algorithms
        }
        self._versions = {"python": platform.python_version()}
        for package in ("dgbench", "torch", "torchvision", "numpy"):
            with suppress(importlib.metadata.PackageNotFoundError):
                self._versions[package] = importlib.metadata.version(package)

    def source_hash(self, run: Run) -> str:
        return self._source_hashes[run.dataset.label, run.algorithm.label]

    def edited_algorithms(self) -> list[str]:
        """Those whose source is no longer what was planned."""
        edited = {
            algorithm.label
            for dataset in self.plan.datasets
            for algorithm in dataset.algorithms
            if algorithm.source_hash != self._source_hashes[dataset.label, algorithm.label]
        }
        return sorted(edited)

    def trainer(self, run: Run) -> Trainer:
        spec = run.spec
        devices.configure(self.device, self.plan.threads)  # cached features are always in float32
        entry = self._entry(spec.algorithm, spec.average)
        _require_unchanged(spec.algorithm.name, entry.cls.version == spec.algorithm.version)
        if spec.average:
            _require_unchanged(spec.average.name, entry.average == spec.average)
        backbone = self._backbone(spec.backbone, run.dataset.backbone_options)
        data = self.trial_data(run)
        devices.configure(self.device, self.plan.threads, spec.precision)
        make_backbone = backbone_maker(backbone.cls, backbone.options, spec, data)
        return Trainer(spec, entry.cls, make_backbone, data, entry.averaging)

    def provenance(self, run: Run) -> dict[str, Any]:
        return {
            "versions": self._versions,
            "plugin": self.registry.find("algorithm", run.spec.algorithm.name).plugin.distribution,
            "source_hash": self.source_hash(run),
            "device": devices.describe(self.device),
            "threads": self.plan.threads,
            "platform": f"{platform.system()} {platform.machine()}",
            "ended": datetime.now(UTC).isoformat(timespec="seconds"),
        }

    def _entry(self, algorithm: Component, average: Component | None) -> AlgorithmEntry:
        return algorithm_entry(self.registry, algorithm.name, average.name if average else None)

    def _backbone(self, planned: Component, options: Mapping[str, Any]) -> BackboneEntry:
        entry = stored_backbone(self.registry, planned, options)
        now = entry.cls.version, entry.cls.fingerprint(entry.options)
        _require_unchanged(planned.title, now == (planned.version, planned.fingerprint))
        return entry

    def _as_seen(self, dataset: Dataset, run: Run) -> Dataset:
        if not (planned := run.spec.frozen):
            return dataset
        extractor = self._backbone(planned, run.dataset.frozen_options)
        if self._rehearsal:
            return FrozenView(dataset, extractor)
        return FrozenFeatures(dataset, extractor, planned, self.device)

    @digests_taken_once()
    def trial_data(self, run: Run) -> TrialData:
        """Runs come in order of trial, so each dataset keeps its latest trial alone."""
        label, trial, planned = run.dataset.label, run.spec.trial, run.spec.dataset
        if label not in self._datasets:
            cls = self.registry.load("dataset", planned.name)
            options = cls.Options.model_validate(run.dataset.options)
            self._datasets[label] = open_dataset(cls, options, self.plan.origin.data_dir)
        if label not in self._data or self._data[label][0] != trial:
            self._data.pop(label, None)
            dataset = self._datasets[label]
            if (dataset.version, dataset.fingerprint(trial)) != (
                planned.version,
                planned.fingerprint,
            ):
                raise InputError(
                    f"the data of {label} differ from those that were planned"
                    f"{last_edit(dataset, trial)}. If they were edited, launch again; if not, its "
                    "`examples` draws unseeded random numbers"
                )
            seen, caches = self._as_seen(dataset, run), run.spec.image_cache and not self._rehearsal
            self._data[label] = trial, TrialData(seen, trial, self.device, caches)
        return self._data[label][1]


def _require_unchanged(name: str, unchanged: bool) -> None:
    if not unchanged:
        raise InputError(f"{name} has changed since this sweep was planned; launch it again")
