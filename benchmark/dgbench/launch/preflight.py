"""Checks on the login node, for errors that would otherwise appear after hours in the queue."""

import sys
from collections.abc import Collection
from contextlib import redirect_stdout

import torch

from dgbench.errors import blaming
from dgbench.planning.backbones import stored_backbone
from dgbench.planning.plan import Plan, Run
from dgbench.training.run_builder import RunBuilder


def fetch_weights(plan: Plan) -> None:
    """Fetches the pretrained weights of every backbone. Raises InputError."""
    registry = plan.registry()
    for dataset in plan.datasets:
        trains_one = not all(row.is_fitted_at_once for row in dataset.algorithms)
        networks = [(dataset.backbone, dataset.backbone_options)] * trains_one
        networks += [(dataset.frozen, dataset.frozen_options)] if dataset.frozen else []
        for component, options in networks:
            with redirect_stdout(sys.stderr), blaming(component.title):
                entry = stored_backbone(registry, component, options)
                entry.cls.prepare(entry.options)


def build_each_algorithm(plan: Plan, runs: Collection[Run]) -> None:
    """Builds each algorithm on each dataset, without training. Raises InputError."""
    first_runs: dict[str, dict[str, Run]] = {}
    for run in runs:
        first_runs.setdefault(run.dataset.label, {}).setdefault(run.algorithm.label, run)
    for dataset, by_algorithm in first_runs.items():
        with redirect_stdout(sys.stderr):
            # A new builder each time, so that only one dataset is in memory.
            builder = RunBuilder(plan, torch.device("cpu"), rehearsal=True)
            for algorithm, run in by_algorithm.items():
                with blaming(f"{algorithm} cannot be built on {dataset}"):
                    (builder.chain if run.parents else builder.trainer)(run)


def torch_is_built_for_gpus() -> bool:
    return bool(torch.version.cuda or torch.version.hip)
