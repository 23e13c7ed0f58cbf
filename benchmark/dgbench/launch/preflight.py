"""Trying on the login node what would otherwise fail after a night in the queue."""

import sys
from collections.abc import Collection
from contextlib import redirect_stdout

import torch

from dgbench.errors import blaming
from dgbench.planning.plan import Plan, Run
from dgbench.training.workbench import Workbench


def build_each_algorithm(plan: Plan, runs: Collection[Run]) -> None:
    """Raises InputError. It takes no step, and fetches whatever data and weights they use."""
    firsts: dict[str, dict[str, Run]] = {}
    for run in runs:
        firsts.setdefault(run.dataset.label, {}).setdefault(run.algorithm.label, run)
    for dataset, by_algorithm in firsts.items():
        with redirect_stdout(sys.stderr):
            workbench = Workbench(plan, torch.device("cpu"))  # anew, to hold one dataset at a time
            for algorithm, run in by_algorithm.items():
                with blaming(f"{algorithm} cannot be built on {dataset}"):
                    workbench.trainer(run)


def torch_is_built_for_gpus() -> bool:
    return bool(torch.version.cuda or torch.version.hip)
