import torch
import torch.nn.functional as F

import dgbench as dg


class ERM(dg.Algorithm):
    """Empirical risk minimisation: plain training on the sources (Vapnik, 1998).

    Paper: Statistical Learning Theory, Wiley.
    Objective: the mean cross-entropy of the batch.
    Departures: none.
    """

    def loss(self, batch: dg.Batch) -> torch.Tensor:
        return F.cross_entropy(self(batch.x), batch.y)
