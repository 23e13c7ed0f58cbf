import torch
import torch.nn.functional as F

import dgbench as dg


class JTT(dg.Algorithm):
    """Just train twice: a second model upweights the first one's errors (Liu et al., 2021).

    Paper: Just Train Twice: Improving Group Robustness without Training Group Information,
    arXiv:2107.09044.
    Objective: for the first `first_stage_step_frac` of the steps, a first network minimises
    cross-entropy. A second network then minimises a weighted mean of the cross-entropy. Rows that
    the first network gets wrong have weight `jtt_lambda`, and the others have weight 1. The first
    stage has no checkpoints.

    Departures from the paper: the stages share one budget of steps. Errors are found in each batch
    and weighted there, while the paper lists them once and repeats them in the data. The search
    space is SubpopBench's.
    """

    space = {
        "first_stage_step_frac": dg.Uniform(0.2, 0.8, default=0.5, minimum=0, maximum=1),
        "jtt_lambda": dg.LogUniform(1, 10**2.5, default=10.0, minimum=1e-6),
    }

    def __init__(self, setup: dg.Setup) -> None:
        super().__init__(setup)
        self.identifier = setup.make_backbone()
        steps = self.task.steps
        self.first_steps = min(round(self.hparams["first_stage_step_frac"] * steps), steps - 1)
        self.first_scored_step = self.first_steps + 1

    def configure_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {
            "identifier": self.make_optimizer(self.identifier.parameters()),
            "main": self.make_optimizer(self.backbone.parameters()),
        }

    def update(self, batch: dg.Batch) -> None:
        if self.step < self.first_steps:
            self.minimize(F.cross_entropy(self.identifier(batch.x), batch.y), "identifier")
        else:
            self.minimize(self.loss(batch))

    def loss(self, batch: dg.Batch) -> torch.Tensor:
        with torch.no_grad():
            wrong = self.identifier.eval()(batch.x).argmax(dim=1) != batch.y
        losses = F.cross_entropy(self(batch.x), batch.y, reduction="none")
        weights = torch.ones_like(losses).masked_fill(wrong, self.hparams["jtt_lambda"])
        self.log(errors=wrong)
        return weights @ losses / weights.sum()
