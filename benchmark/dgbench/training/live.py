"""Tells the store how far a run has come, and what it has measured on its sources."""

import numpy as np

from dgbench.store import curves
from dgbench.store.run_claims import Claim
from dgbench.training.scoring import Scoring
from dgbench.training.trainer import Trainer


def report(trainer: Trainer, scoring: Scoring, claim: Claim) -> None:
    """It passes on only evaluations that were made anyway, and each of them once."""
    new = slice(claim.evaluations_reported, None)
    if by_step := scoring.sums[new]:
        splits = [(source, "out") for source in trainer.run_data.training]
        rows = list(map(list(trainer.run_data.evaluated).index, splits))
        sums = {name: np.stack([each[name][rows] for each in by_step], 1) for name in by_step[0]}
        claim.add_to_curves(
            curves.piece(scoring.evaluated_steps[new], splits, sums, scoring.log[new])
        )
    claim.report_step(trainer.step, scoring.seconds)
