import math

import torch
import torch.nn.functional as F
from torch import nn

import dgbench as dg


class AFLAC(dg.Algorithm):
    """Removes domain information, except what the class implies (Akuzawa et al., 2019).

    Paper: Adversarial Invariant Feature Learning with Accuracy Constraint for Domain
    Generalization, by Akuzawa, Iwasawa and Matsuo.
    Objective: each step has two parts, on separate batches.
    1. A discriminator q(d|h) learns the domain d from the frozen features h, by cross-entropy.
    2. The network minimises cross-entropy + w · mean KL[p(d|y) ‖ q(d|h)], with q fixed.
    The weight w rises from 0 to `gamma`: see `annealing`. The discriminator has one hidden layer
    as wide as the features, as in both of the paper's networks.

    Departures from the authors' code:
    - p(d|y) is that of the batches the sampler draws. Under the paper's pooled sampler this is
      their ratio of training counts; under the others, that ratio would be wrong.
    - The KL is exact, with 0 · log 0 = 0, where they add 1e-8 inside the logarithms.
    - Pooled batches walk through shuffled epochs, as for every algorithm, where they draw each
      batch afresh.
    With one source domain the KL is 0, and this is ERM.
    """

    space = {
        "gamma": dg.Choice([1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0], default=1.0, minimum=0),
        "discriminator_dropout": dg.Fixed(0.0, minimum=0, maximum=1),
    }

    domain_given_class: torch.Tensor

    def __init__(self, setup: dg.Setup) -> None:
        super().__init__(setup)
        width = self.backbone.feature_dim
        self.discriminator = nn.Sequential(
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Dropout(self.hparams["discriminator_dropout"]),
            nn.Linear(width, self.task.n_domains),
        )
        self.register_buffer("domain_given_class", domain_given_class(self.task.joint).float())

    def configure_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {
            "main": self.make_optimizer(self.backbone.parameters()),
            "discriminator": self.make_optimizer(self.discriminator.parameters()),
        }

    def update(self, batch: dg.Batch) -> None:
        self.minimize(self.discriminator_loss(self.draw("discriminator")), "discriminator")
        self.minimize(self.loss(batch))

    def discriminator_loss(self, batch: dg.Batch) -> torch.Tensor:
        with torch.no_grad():
            features = self.backbone.features(batch.x)
        return F.cross_entropy(self.discriminator(features), batch.domain)

    def loss(self, batch: dg.Batch) -> torch.Tensor:
        features = self.backbone.features(batch.x)
        risk = F.cross_entropy(self.backbone.head(features), batch.y)
        log_q = F.log_softmax(self.discriminator(features), dim=1)
        kl = F.kl_div(log_q, self.domain_given_class[batch.y], reduction="batchmean")
        weight: float = self.hparams["gamma"] * annealing((self.step + 1) / self.task.steps)
        self.log(risk=risk, kl=kl, weight=weight)
        return risk + weight * kl


def annealing(progress: float) -> float:
    """The share of `gamma` in force at step t of T, where progress = t / T and t counts from 1."""
    return 2 / (1 + math.exp(-10 * progress)) - 1


def domain_given_class(joint: torch.Tensor) -> torch.Tensor:
    """p(d|y) as [classes, domains]. A class that no source has gets zeros; it is never drawn."""
    return (joint / joint.sum(dim=0)).nan_to_num(0.0).T
