from collections.abc import Sequence

import torch
from torch import nn

import dgbench as dg


class Ensemble(dg.Refinement):
    """The mean of the runs' logits, each at its best checkpoint (Arpit et al., 2022).

    Paper: Ensemble of Averages: Improving Model Selection and Boosting Performance in Domain
    Generalization, arXiv:2110.10832.
    Objective: none. It averages logits, and not probabilities. In regression that is the mean of
    the predictions. The runs need not be alike.

    Departures from the authors' code: theirs adds the logits up, which predicts the same classes.
    It also pools trials, and here they stay independent.
    """

    tasks = ("classification", "regression")
    needs = "predictions"
    combines = True

    def build(self, members: Sequence[dg.Member]) -> None:
        self.models = nn.ModuleList(member.load() for member in members)
        self.passes = len(members)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.stack([model(x) for model in self.models]).mean(dim=0)
