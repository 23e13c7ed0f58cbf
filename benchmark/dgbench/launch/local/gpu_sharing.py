"""Estimates how many runs fit on one GPU, without using the GPU."""

import math
import sys
from contextlib import redirect_stdout

import torch

from dgbench.errors import blaming
from dgbench.planning.backbones import stored_backbone
from dgbench.planning.plan import DatasetPlan, Plan
from dgbench.training.evaluation.evaluate import BATCH_SIZE
from dgbench.training.run_builder import RunBuilder

#: With more runs than this on a GPU, they only wait for each other.
MOST_PER_GPU = 4
_CONTEXT_BYTES = 10**9
#: For methods that make two passes, and for the allocator's waste.
_MARGIN = 2
# Weights, gradients, Adam's two moments, and a copy of all four during an evaluation.
_COPIES = 8


def runs_per_gpu(plan: Plan, gpu_bytes: int, cores_per_gpu: int) -> int:
    """If the estimate is too high for some method, workers exit until the rest fit."""
    needed = max(run_bytes(plan, dataset) for dataset in plan.datasets)
    return max(1, min(MOST_PER_GPU, cores_per_gpu // plan.threads, gpu_bytes // needed))


def run_bytes(plan: Plan, dataset: DatasetPlan) -> int:
    """Estimates one run's GPU memory, at the largest batch size of any setting."""
    alone = plan.model_copy(update={"datasets": (dataset,)})
    networks = [row for row in dataset.with_bases if not (row.is_fitted_at_once or row.refines)]
    first = networks[0] if networks else dataset.algorithms[0].trained
    run, saved = next(plan.row_runs(dataset, first)), dict[int, int]()

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with redirect_stdout(sys.stderr), blaming(dataset.label):
        builder = RunBuilder(alone, torch.device("cpu"), rehearsal=True)
        data = builder.trial_data(run)
        inputs = 4 * math.prod(data.x.shape) if isinstance(data.x, torch.Tensor) else 0
        if not networks:
            return _CONTEXT_BYTES + inputs
        trainer = builder.trainer(run)
        entry = stored_backbone(builder.registry, dataset.backbone, dataset.backbone_options)
        network = entry.build(shape := trainer.run_data.task.input_shape, trained=False)
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            network(torch.zeros(2, *shape))
    for parameter in network.parameters():
        saved.pop(parameter.untyped_storage().data_ptr(), None)
    largest = max(
        int(setting["batch_size"])
        for row in networks
        for search in row.searches
        for setting in search
    )
    rows = {"full": len(data.labels), "pooled": largest}.get(
        dataset.sampler, largest * (len(dataset.domains) - 1)
    )
    # An evaluation holds only a few activations at a time, but a training step holds them all.
    activations = max(rows * sum(saved.values()), 3 * BATCH_SIZE * max(saved.values(), default=0))
    weights = sum(parameter.nbytes for parameter in network.parameters())
    return _CONTEXT_BYTES + inputs + _COPIES * weights + _MARGIN * activations // 2
