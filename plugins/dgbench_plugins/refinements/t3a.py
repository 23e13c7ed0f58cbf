from collections.abc import Sequence

import torch
import torch.nn.functional as F

import dgbench as dg
from dgbench_plugins.toolkit.confidence import entropy
from dgbench_plugins.toolkit.networks import last_hidden, last_linear


class T3A(dg.Refinement):
    """Replaces the last layer with class prototypes of the test inputs (Iwasawa and Matsuo, 2021).

    Paper: Test-Time Classifier Adjustment Module for Model-Agnostic Domain Generalization, NeurIPS.
    Objective: none. The supports start as the last layer's weight rows, and each test batch adds
    its features before it is predicted. The original layer gives each support a class and an
    entropy, and each class keeps its `t3a_supports` of lowest entropy, or all if that is 0. A
    prototype is the normalised sum of a class's normalised supports. The logits are the products
    of the features with the prototypes, so their softmax is not calibrated.

    Departures from the authors' code: "all" keeps all, where their -1 drops one support of each
    class at every batch. The last, smaller batch is scored too.
    """

    needs = "backbone"
    uses_target_inputs = True
    space = {
        "t3a_supports": dg.Choice([1, 5, 20, 50, 100, 0], default=100, minimum=0),
        "t3a_batch_size": dg.Fixed(32, minimum=1),
    }

    model: dg.Backbone

    @classmethod
    def check(cls, base: dg.Base) -> None:
        for network in base.networks():
            last_linear(network)

    def build(self, members: Sequence[dg.Member]) -> None:
        super().build(members)
        self.batch_size = self.hparams["t3a_batch_size"]

    def adapt(self, inputs: dg.Inputs) -> None:
        layer = last_linear(self.model)
        weight = layer.weight.detach()
        #: The sum of each class's supports.
        self.totals = torch.zeros_like(weight)
        self.supports, self.logits = weight[:0], weight.new_zeros(0, len(weight))
        with torch.no_grad():
            self._add(weight, layer(weight))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        features = last_hidden(self.model, x)
        self._add(features, last_linear(self.model)(features))
        return features @ F.normalize(self.totals).T

    def _add(self, features: torch.Tensor, logits: torch.Tensor) -> None:
        supports = F.normalize(features)
        if not (most := self.hparams["t3a_supports"]):  # none is ever dropped, so the sums will do
            self.totals += _sum_by_class(supports, logits)
            return
        supports, logits = torch.cat([self.supports, supports]), torch.cat([self.logits, logits])
        kept = _surest_of_each_class(logits, most)
        self.supports, self.logits = supports[kept], logits[kept]
        self.totals = _sum_by_class(self.supports, self.logits)


def _surest_of_each_class(logits: torch.Tensor, most: int) -> torch.Tensor:
    """The positions of those rows. Of equally sure rows, the earlier wins."""
    surest_first = entropy(logits).argsort(stable=True)
    labels, by_class = logits.argmax(dim=1)[surest_first].sort(stable=True)
    rank = torch.arange(len(labels), device=labels.device) - torch.searchsorted(labels, labels)
    return surest_first[by_class][rank < most]


def _sum_by_class(supports: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    return F.one_hot(logits.argmax(dim=1), logits.shape[1]).to(supports).T @ supports
