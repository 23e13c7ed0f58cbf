"""The mean of many sets of weights."""

from collections.abc import Sequence

import torch
from torch import nn


class WeightMean(nn.Module):
    """A running mean of weights. It is an nn.Module only so that checkpoints save its contents."""

    def __init__(self) -> None:
        super().__init__()
        self.values: list[torch.Tensor] = []
        self.count = 0

    def add(self, weights: Sequence[torch.Tensor], count: int = 1) -> None:
        """Adds `weights`, which are themselves the mean of `count` sets of weights."""
        self.count += count
        if not self.values:
            self.values = [weight.clone() for weight in weights]
        elif count:
            for mean, weight in zip(self.values, weights, strict=True):
                mean.lerp_(weight, count / self.count)
