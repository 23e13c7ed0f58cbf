"""Tells the store how far a run has come, and what it has measured on its sources."""

import numpy as np

from dgbench.api.metric import HISTOGRAM_SUMS
from dgbench.store import curves
from dgbench.store.run_claims import Claim
from dgbench.training.run_builder import RunBuilder
from dgbench.training.scoring import Scoring
from dgbench.training.trainer import Trainer


def report(builder: RunBuilder, trainer: Trainer, scoring: Scoring, claim: Claim) -> None:
    """It passes on only evaluations that were made anyway, and each of them once."""
    new = slice(claim.evaluations_reported, None)
    if by_step := scoring.sums[new]:
        splits = [(source, "out") for source in trainer.run_data.training]
        rows = list(map(list(trainer.run_data.evaluated).index, splits))
        left_out = _unneeded_histograms(builder)
        sums = {
            name: np.stack([each[name][rows] for each in by_step], axis=1)
            for name in by_step[0]
            if name not in left_out
        }
        steps, log = scoring.evaluated_steps[new], scoring.log[new]
        claim.add_to_curves(curves.piece(steps, splits, sums, log))
    claim.report_step(trainer.step, scoring.seconds)


def _unneeded_histograms(builder: RunBuilder) -> set[str]:
    """They are most of the cost. An outside metric gets all, since asking would run its code."""
    registry, name = builder.registry, builder.plan.select_metric
    if registry.has("metric", name) and registry.find("metric", name).plugin.is_built_in:
        return set(HISTOGRAM_SUMS).difference(registry.load("metric", name).needs)
    return set()
