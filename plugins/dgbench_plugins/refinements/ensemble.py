from collections.abc import Sequence

import torch
from torch import nn

import dgbench as dg


class Ensemble(dg.Refinement):
    """The mean of the runs' logits, each at its best checkpoint (Arpit et al., 2022)."""

    needs = "predictions"
    combines = True

    def build(self, members: Sequence[dg.Member]) -> None:
        self.models = nn.ModuleList(member.load() for member in members)
        self.passes = len(members)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.stack([model(x) for model in self.models]).mean(dim=0)
