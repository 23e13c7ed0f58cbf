"""A user's plugin file, with one plugin of each kind."""

import numpy as np
import torch

import dgbench as dg
from dgbench_plugins.toolkit.passes import domain_risks
from dgbench_plugins.toolkit.warmup import WarmedUp


class RiskGap(WarmedUp):
    warmup = ("gap_warmup",)
    space = {"gap_weight": dg.LogUniform(0.01, 1, default=0.1), "gap_warmup": 2}

    def forward(self, x):
        return 2 * self.backbone(x)

    def loss(self, batch):
        risks = domain_risks(self(batch.x), batch)
        gap = risks.max() - risks.min()
        return risks.mean() + self.scheduled("gap_weight", "gap_warmup") * gap


class Stripes(dg.Dataset):
    domains = ("a", "b", "c")
    classes = ("even", "odd")
    input_shape = (2,)
    backbone = "mlp"

    def examples(self, domain, trial):
        rows = np.arange(40) + 7 * self.domains.index(domain)
        return dg.Examples(np.stack([rows % 2 + rows % 7 / 4, rows % 5 / 4], axis=1), rows % 2)


class OneLayer(dg.Backbone):
    def build(self):
        self.feature_dim = 4
        self.stages = torch.nn.Sequential(torch.nn.Linear(self.input_shape[0], 4), torch.nn.Tanh())
        self.head = torch.nn.Linear(4, self.n_classes)


class LastStep(dg.SelectionRule):
    def scores(self, candidate):
        return {step: float(step) for step in candidate.main.steps}


class Mistakes(dg.Metric):
    higher_is_better = percent = False

    def compute(self, sums):
        return (sums["examples"] - sums["correct"]).sum(axis=-1)
