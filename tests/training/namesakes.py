"""Plugins that use, for something of their own, names to which the base classes give a meaning."""

import torch
import torch.nn.functional as F
from torch import nn

import dgbench as dg
from tests import toys


class Sentiment(toys.Blobs):
    task = "sentiment"
    class_values = {"bad": 0, "good": 1}
    table_file = "blobs.csv"


class Holder(dg.Algorithm):
    def __init__(self, setup):
        super().__init__(setup)
        self.register_buffer("baseline", torch.zeros(()))
        self.tasks = nn.ModuleList([nn.Identity()])

    def loss(self, batch):
        return F.cross_entropy(self.tasks[0](self(batch.x)), batch.y) - self.baseline


class Declarer(dg.Algorithm):
    baseline, tasks, evaluation_batch_size = 0.5, "rotation", "all"

    def loss(self, batch):
        return F.cross_entropy(self(batch.x), batch.y)
