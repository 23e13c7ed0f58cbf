"""Estimates how many workers fit on one GPU, without using the GPU."""

import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import redirect_stdout

import torch

from dgbench.api.refinement import BATCH_SIZE
from dgbench.errors import blaming
from dgbench.planning.backbones import stored_backbone
from dgbench.planning.plan import DatasetPlan, Plan, Run
from dgbench.training.replay.side_by_side import MOST_BYTES, is_small
from dgbench.training.run_builder import RunBuilder

#: With more workers than this on a GPU, they only wait for each other.
MOST_PER_GPU = 4
_CONTEXT_BYTES = 10**9
#: For methods that make two passes, and for the allocator's waste.
_MARGIN = 2
#: Each of those runs also has memory for its eager steps and evaluations, and for cuBLAS.
_SIDE_BY_SIDE_BYTES = 4 * MOST_BYTES
# Weights, gradients, Adam's two moments, and a copy of all four during an evaluation.
_COPIES = 8
# Weights that do not train have no gradients or moments, but an algorithm may copy them.
_FROZEN_COPIES = 2


def runs_per_gpu(plan: Plan, gpu_bytes: int, cores_per_gpu: int) -> int:
    """If the estimate is too high for some method, workers exit until the rest fit."""
    needed = max(run_bytes(plan, dataset) for dataset in plan.datasets)
    return max(1, min(MOST_PER_GPU, cores_per_gpu // plan.threads, gpu_bytes // needed))


def run_bytes(plan: Plan, dataset: DatasetPlan) -> int:
    """Estimates a worker's GPU memory: the inputs of all rows, and the largest run of any."""
    alone = plan.model_copy(update={"datasets": (dataset,)})
    runs = [next(plan.row_runs(dataset, row)) for row in dataset.with_bases if not row.refines]
    by_recipe: dict[str, list[Run]] = defaultdict(list)
    for run in (each for each in runs if each.spec.backbone):
        by_recipe[run.recipe.model_dump_json()].append(run)
    with redirect_stdout(sys.stderr), blaming(dataset.label):
        builder = RunBuilder(alone, torch.device("cpu"), rehearsal=True)
        inputs = {run.data_key: builder.trial_data(run).x for run in runs}.values()
        largest = max((_network_bytes(builder, each) for each in by_recipe.values()), default=0)
    if plan.may_share_workers and any(is_small(builder, run) for run in runs):
        largest = max(largest, _SIDE_BY_SIDE_BYTES)
    tensors = sum(4 * math.prod(x.shape) for x in inputs if isinstance(x, torch.Tensor))
    return _CONTEXT_BYTES + tensors + largest


def _network_bytes(builder: RunBuilder, runs: Sequence[Run]) -> int:
    """Takes a run of each row that has one recipe."""
    recipe, saved = runs[0].recipe, dict[int, int]()

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    assert recipe.backbone
    shape = builder.trainer(runs[0]).run_data.task.input_shape
    entry = stored_backbone(
        builder.registry, recipe.backbone, recipe.backbone_options, recipe.tuning
    )
    network = entry.build(shape, trained=False)
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        network(torch.zeros(2, *shape))
    for parameter in network.parameters():
        saved.pop(parameter.untyped_storage().data_ptr(), None)
    rows = max(_rows_in_a_step(builder, run) for run in runs)
    # An evaluation holds only a few activations at a time, but a training step holds them all.
    activations = max(rows * sum(saved.values()), 3 * BATCH_SIZE * max(saved.values(), default=0))
    weights = sum(
        each.nbytes * (_COPIES if each.requires_grad else _FROZEN_COPIES)
        for each in network.parameters()
    )
    return weights + _MARGIN * activations // 2


def _rows_in_a_step(builder: RunBuilder, run: Run) -> int:
    """At the largest batch size of any of its row's settings."""
    row, sampler = run.algorithm, run.spec.sampler
    if row.makes_no_updates:
        return 0
    largest = max(int(setting["batch_size"]) for search in row.searches for setting in search)
    rows = {"full": len(builder.trial_data(run).labels), "pooled": largest}.get(
        sampler, largest * (len(run.dataset.domains) - 1)
    )
    return rows * (1 + len(row.views))
