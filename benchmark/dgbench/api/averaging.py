"""The base class of weight averaging, which wraps any algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import nn

from dgbench.api.space import Space
from dgbench.api.task import Task


class Averaging(nn.Module, ABC):
    """Watches an algorithm's weights, and says which to evaluate.

    An algorithm sets one as its `averaging`. A sweep file's `average` names that algorithm to apply
    the same averaging to another. Its attributes are checkpointed like an algorithm's. It sees only
    the steps after the wrapped algorithm's warm-up, and counts them as if they were the whole run.
    """

    #: Added to the search space of the algorithm that it wraps.
    space: ClassVar[Space] = {}
    #: Hyperparameters that count the steps before it averages anything.
    warmup: ClassVar[tuple[str, ...]] = ()

    def __init__(self, task: Task, hparams: Mapping[str, Any]) -> None:
        super().__init__()
        self.steps, self.hparams = task.steps, dict(hparams)

    @abstractmethod
    def observe(
        self, step: int, weights: Sequence[torch.Tensor], validation_loss: Callable[[], float]
    ) -> None:
        """Called after each update, with `step` from 1. Copy the weights, and never change them.

        `validation_loss()` evaluates them: the mean over sources of their "out" cross-entropy.
        """

    @abstractmethod
    def weights(self) -> Sequence[torch.Tensor] | None:
        """The weights to evaluate now, or None for the algorithm's own weights."""


def averaged_tensors(module: nn.Module) -> list[torch.Tensor]:
    """The parameters, and the running statistics of normalisation layers."""
    statistics = [b for name, b in module.named_buffers() if name.endswith(_STATISTICS)]
    return [
        each.detach() for each in (*module.parameters(), *statistics) if each.is_floating_point()
    ]


_STATISTICS = ("running_mean", "running_var")
