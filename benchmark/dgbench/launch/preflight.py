"""Trying on the login node what would otherwise fail after a night in the queue."""

import sys
from collections.abc import Collection
from contextlib import redirect_stdout

import torch

from dgbench.errors import blaming
from dgbench.planning.backbones import stored_backbone
from dgbench.planning.plan import Plan, Run
from dgbench.training.run_builder import RunBuilder


def fetch_weights(plan: Plan) -> None:
    """Raises InputError."""
    registry = plan.registry()
    for dataset in plan.datasets:
        networks = [(dataset.backbone, dataset.backbone_options)]
        networks += [(dataset.frozen, dataset.frozen_options)] if dataset.frozen else []
        for component, options in networks:
            with redirect_stdout(sys.stderr), blaming(component.title):
                entry = stored_backbone(registry, component, options)
                entry.cls.prepare(entry.options)


def build_each_algorithm(plan: Plan, runs: Collection[Run]) -> None:
    """Raises InputError. It takes no step."""
    firsts: dict[str, dict[str, Run]] = {}
    for run in runs:
        firsts.setdefault(run.dataset.label, {}).setdefault(run.algorithm.label, run)
    for dataset, by_algorithm in firsts.items():
        with redirect_stdout(sys.stderr):
            # Anew, to hold one dataset at a time.
            builder = RunBuilder(plan, torch.device("cpu"), rehearsal=True)
            for algorithm, run in by_algorithm.items():
                with blaming(f"{algorithm} cannot be built on {dataset}"):
                    builder.trainer(run)


def torch_is_built_for_gpus() -> bool:
    return bool(torch.version.cuda or torch.version.hip)
