"""Which runs may be replayed, as far as that is known before a step is recorded."""

import torch
from torch.nn.parameter import is_lazy

from dgbench.api.algorithm import Algorithm
from dgbench.api.backbone import Backbone
from dgbench.planning.spec import RunSpec
from dgbench.planning.tasks import is_covered
from dgbench.training.replay.cuda_graphs import CudaGraphs
from dgbench.training.replay.record import Recorder

#: By type of device.
BACK_ENDS: dict[str, type[Recorder]] = {"cuda": CudaGraphs}
#: Recording and checking a step takes about as long as this many eager ones.
FEWEST_STEPS = 100
#: Beyond these, the GPU is busier than Python, and a graph would only hold memory.
MOST_WEIGHT_BYTES, MOST_STEP_BYTES = 2**26, 2**30
TOO_LARGE = "its network or its batches are too large to gain from replay"


def has_back_end(device: torch.device) -> bool:
    return device.type in BACK_ENDS and not torch.version.hip


def back_end_for(spec: RunSpec, device: torch.device, is_wanted: bool) -> type[Recorder] | str:
    """The back end, or the reason for eager steps."""
    if not is_wanted:
        return "replay is turned off"
    if not has_back_end(device):
        return "replay needs an NVIDIA GPU"
    if spec.steps < FEWEST_STEPS:
        return f"it has fewer than {FEWEST_STEPS} steps"
    return BACK_ENDS[device.type]


def is_replayable(cls: type) -> bool:
    """A declaration speaks for the code of its class's bases, and for no subclass or mixin."""
    declared = [(c, vars(c)["replayable"]) for c in cls.__mro__ if "replayable" in vars(c)]
    if not declared or declared[0][1] is not True:
        return False
    return is_covered(cls, (each for each, value in declared if value is True))


def why_not_replayable(algorithm: Algorithm, spec: RunSpec) -> str | None:
    if not is_replayable(type(algorithm)):
        return "its algorithm does not declare `replayable`"
    if spec.compile:
        return "`compile` is set"
    if not all(is_replayable(type(m)) for m in algorithm.modules() if isinstance(m, Backbone)):
        return "its backbone does not declare `replayable`"
    weights = [each for each in algorithm.parameters() if not is_lazy(each)]
    return TOO_LARGE if sum(each.nbytes for each in weights) > MOST_WEIGHT_BYTES else None
