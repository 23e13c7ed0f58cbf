import math
from collections.abc import Sequence

import torch
from scipy.optimize import brentq  # type: ignore[import-untyped]

import dgbench as dg

COLDEST, HOTTEST = 0.01, 100.0


class Calibrate(dg.Refinement):
    """Temperature scaling: one number divides the logits (Guo et al., 2017).

    Paper: On Calibration of Modern Neural Networks, ICML.
    Objective: the mean cross-entropy of logits / T on the sources' pooled validation rows. It
    changes the probabilities, and no predicted class.

    Departures from the authors' code: T is the exact minimum between 0.01 and 100, where theirs
    takes a fixed number of L-BFGS steps from 1.5. If no validation row is wrong, the loss has no
    minimum, and T stays 1.
    """

    needs = "predictions"
    fits_on_validation = True

    temperature: torch.Tensor

    def build(self, members: Sequence[dg.Member]) -> None:
        super().build(members)
        self.register_buffer("temperature", torch.ones(()))

    def fit(self, members: Sequence[dg.Member], sources: dg.Sources) -> None:
        rows = sources.validation
        self.temperature.fill_(_best_temperature(rows.x.apply(self.model).double(), rows.y))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x) / self.temperature


def _best_temperature(logits: torch.Tensor, y: torch.Tensor) -> float:
    margins = logits - logits.gather(1, y[:, None])
    if not (margins > 0).any():
        return 1.0

    def slope(log_temperature: float) -> float:
        """Of the loss in 1 / T, in which it is convex. So this falls as T rises."""
        probabilities = (margins / math.exp(log_temperature)).softmax(dim=1)
        return float((probabilities * margins).nansum())  # a logit may be minus infinity

    low, high = math.log(COLDEST), math.log(HOTTEST)
    if slope(low) <= 0:
        return COLDEST
    if slope(high) >= 0:
        return HOTTEST
    return math.exp(brentq(slope, low, high))
