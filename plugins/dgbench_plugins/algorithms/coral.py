from collections.abc import Sequence

import torch
import torch.nn.functional as F

import dgbench as dg


class CORAL(dg.Algorithm):
    """Aligns the mean and covariance of the domains' features (Sun and Saenko, 2016).

    Paper: Deep CORAL: Correlation Alignment for Deep Domain Adaptation, arXiv:1607.01719.
    Objective: cross-entropy + mmd_gamma · the mean over pairs of domains of
        mean((μ_i − μ_j)²) + mean((C_i − C_j)²),
    where μ and C are the mean and the (n − 1) covariance of a domain's features in the batch.

    This is DomainBed's form; the paper aligns covariances alone, of one source with its target.
    Departures from DomainBed:
    - All domains share one forward pass, as in ERM, which matters only under batch norm.
    - Domains may have unequal shares of a batch. Rows then weigh equally in the cross-entropy,
      as in ERM, and a domain with fewer than two rows sits out the penalty.
    With one source domain there is no penalty, and this is ERM.
    """

    space = {"mmd_gamma": dg.LogUniform(0.1, 10, default=1.0, minimum=0)}

    def loss(self, batch: dg.Batch) -> torch.Tensor:
        features = self.backbone.features(batch.x)
        risk = F.cross_entropy(self.backbone.head(features), batch.y)
        domains = [rows for rows in batch.by_domain(features) if len(rows) > 1]
        penalty = moment_distance(domains) if len(domains) > 1 else risk.new_zeros(())
        self.log(risk=risk, penalty=penalty)
        gamma: float = self.hparams["mmd_gamma"]
        return risk + gamma * penalty


def moment_distance(domains: Sequence[torch.Tensor]) -> torch.Tensor:
    means = torch.stack([rows.mean(dim=0) for rows in domains])
    centred = [rows - mean for rows, mean in zip(domains, means, strict=True)]
    covariances = torch.stack([rows.T @ rows / (len(rows) - 1) for rows in centred])
    return _mean_squared_difference(means) + _mean_squared_difference(covariances)


def _mean_squared_difference(values: torch.Tensor) -> torch.Tensor:
    # The mean of (a_i − a_j)² over pairs is twice the (n − 1) variance, so no pair is formed.
    return 2 * (values - values.mean(dim=0)).square().mean() * len(values) / (len(values) - 1)
