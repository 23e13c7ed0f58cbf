"""Penalties that are switched on after some steps."""

from typing import ClassVar

import dgbench as dg


class WarmedUp(dg.Algorithm):
    """Starts a new optimizer at each step that a hyperparameter in `warmup` names.

    The penalty changes the scale of the gradient at that step. The old optimizer's moments would
    need a thousand steps to adapt.
    """

    #: The hyperparameter that holds the new optimizer's learning rate.
    later_lr: ClassVar[str] = "lr"

    def update(self, batch: dg.Batch) -> None:
        if any(self.step == self.hparams[name] for name in self.warmup):
            rate = self.hparams[self.later_lr]
            self.optimizers["main"] = self.make_optimizer(self.parameters(), lr=rate)
        self.minimize(self.loss(batch))

    def is_past(self, warmup: str) -> bool:
        return bool(self.step >= self.hparams[warmup])

    def scheduled(self, weight: str, warmup: str, before: float = 0.0) -> float:
        """The hyperparameter `weight` once `warmup` is past, and `before` until then."""
        return float(self.hparams[weight]) if self.is_past(warmup) else before
