"""When to write a checkpoint: on a timer, and before an evaluation that may be long.

A run cannot save while it evaluates, and on a large dataset that takes longer than a job is given
to stop. So the steps before such an evaluation are saved first.
"""

import math
from time import monotonic

from dgbench.training.trainer import Trainer

#: A shorter evaluation ends within any grace time.
_LONG_SECONDS = 5.0
#: Before an evaluation, work is saved if it took this long, and this many times as long as a save.
_WORTH_SECONDS, _WORTH_SAVES = 2.0, 10


class SaveTimer:
    """Ask `is_due` after each step, and call `note_save` after each save."""

    def __init__(self, trainer: Trainer, every_seconds: float) -> None:
        self._trainer, self._every_seconds = trainer, every_seconds
        self._saved = self._stepped = monotonic()
        self._saving_seconds = 0.0
        #: Until one has been timed, it may take any time.
        self._evaluating_seconds = math.inf

    def is_due(self) -> bool:
        trainer, now = self._trainer, monotonic()
        if self._evaluates_at(trainer.step):
            self._evaluating_seconds = now - self._stepped
        self._stepped, unsaved = now, now - self._saved
        if unsaved >= self._every_seconds:
            return True
        is_worth_it = unsaved >= max(_WORTH_SECONDS, _WORTH_SAVES * self._saving_seconds)
        return is_worth_it and self._may_be_long(trainer.step + 1)

    def note_save(self) -> None:
        now = monotonic()
        self._saving_seconds, self._saved, self._stepped = now - self._stepped, now, now

    def note_turn(self) -> None:
        """The time since the last step went to other runs."""
        self._stepped = monotonic()

    def _may_be_long(self, step: int) -> bool:
        spec = self._trainer.spec
        if spec.probe_steps and step == spec.steps:
            return True
        return self._evaluating_seconds >= _LONG_SECONDS and self._evaluates_at(step)

    def _evaluates_at(self, step: int) -> bool:
        spec, first = self._trainer.spec, self._trainer.algorithm.first_scored_step
        return step == spec.steps or (step % spec.eval_every == 0 and step >= first)
