from collections.abc import Sequence

import numpy as np
import torch

import dgbench as dg
from dgbench_plugins.algorithms.coral import CORAL, MMD


class CausIRLCORAL(CORAL):
    """Aligns two random mixtures of the domains, by CORAL's distance (Chevalley et al., 2022).

    Paper: Invariant Causal Mechanisms through Distribution Matching, arXiv:2206.11646.
    Objective: each domain's n rows are cut at a uniform index from 0 to n − 1. The front parts
    form one pool and the back parts another. The loss is cross-entropy + `mmd_gamma` · the
    distance of the pools' features, which is 0 if a pool has fewer than two rows.

    Departures from DomainBed: a distance that is NaN ends the run as diverged, while DomainBed
    replaces it with 0. If domains have unequal shares of a batch, all rows have equal weight.
    """

    tasks = ("classification", "regression")
    compares_domains = False  # its two samples are random, so one source is enough

    def samples(self, features: torch.Tensor, batch: dg.Batch) -> Sequence[torch.Tensor]:
        cut = [d.tensor_split([np.random.randint(len(d))]) for d in batch.by_domain(features)]
        return [torch.cat(parts) for parts in zip(*cut, strict=True)]


class CausIRLMMD(CausIRLCORAL, MMD):
    """Aligns two random mixtures of the domains, by MMD's distance (Chevalley et al., 2022).

    Paper: as for CausIRL_CORAL.
    Objective: CausIRL_CORAL's, with MMD's distance.
    Departures: CausIRL_CORAL's.
    """

    tasks = ("classification", "regression")
