"""One worker's attempt at a claimed run: resume, train, checkpoint on a timer, record the end."""

import errno
import io
import re
import time
import traceback
from collections.abc import Callable
from functools import partial

import torch

from dgbench.errors import MachineError
from dgbench.planning.plan import Run
from dgbench.store.launches import Event, taken_over
from dgbench.store.results import Failure
from dgbench.store.run_claims import Claim, ClaimLostError, StoreWriteError, is_out_of_room
from dgbench.training.run_builder import RunBuilder
from dgbench.training.trainer import Trainer

REPORT_SECONDS = 1.0
_LOST_MOUNT = (errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ESHUTDOWN)


class Attempt:
    def __init__(
        self,
        run: Run,
        claim: Claim,
        builder: RunBuilder,
        emit: Callable[[Event], None],
        should_stop: Callable[[], bool],
        report_seconds: float = REPORT_SECONDS,
        shares_gpu: bool = False,
    ) -> None:
        self._run, self._claim, self._builder = run, claim, builder
        self._emit, self._should_stop = emit, should_stop
        self._report_seconds, self._shares_gpu = report_seconds, shares_gpu
        self._checkpoint_is_suspect = self._started_over = False
        self._step = 0

    def make(self) -> Event:
        """Trains the run, and returns an event that says how the attempt ended.

        StoreWriteError and MachineError are raised, and not recorded as a failure of the run.
        """
        try:
            try:
                with self._builder.plugins.watcher.watching():
                    return self._train()
            except (ClaimLostError, StoreWriteError, MachineError):
                raise
            except (Exception, SystemExit) as error:
                if is_out_of_room(error) or getattr(error, "errno", None) in _LOST_MOUNT:
                    traceback.print_exception(error)
                    raise MachineError(_summary(error)) from error
                if self._shares_gpu and _is_out_of_gpu_memory(error):
                    text = "out of GPU memory; it will be tried again with fewer runs on that GPU"
                    return Event("crowded", self._run.id, self._step, text)
                return self._fail(error)
        except ClaimLostError:
            return taken_over(self._run.id)

    def _train(self) -> Event:
        run, claim = self._run, self._claim
        trainer = self._resume() or self._builder.trainer(run)
        claim.report_step(trainer.step, trainer.seconds)
        self._emit(Event("training", run.id, trainer.step))
        saved = reported = time.monotonic()
        while True:
            trainer.advance()
            self._step = trainer.step
            if trainer.ended:
                break
            now, stop = time.monotonic(), self._should_stop()
            if stop or now - saved >= self._builder.plan.checkpoint_seconds:
                self._save(trainer)
                saved = time.monotonic()
            if stop:
                return Event("left", run.id, trainer.step, f"saved at step {trainer.step}")
            if now - reported >= self._report_seconds:
                claim.report_step(trainer.step, trainer.seconds)
                reported = now
        result = trainer.result(self._builder.provenance(run))
        claim.finish(result)
        return Event(result.state, run.id, trainer.step)

    def _save(self, trainer: Trainer) -> None:
        with self._claim.writing_checkpoint() as file:
            trainer.save(file, self._builder.plugins.provenance(self._run))
        self._checkpoint_is_suspect = False
        if not self._started_over:  # after a restart, this checkpoint may be unusable too
            self._claim.clear_setbacks()

    def _resume(self) -> Trainer | None:
        if not self._claim.checkpoint.exists():
            return None
        trainer = self._builder.trainer(self._run)
        saved = io.BytesIO(self._claim.checkpoint.read_bytes())  # a read error is not damage
        try:
            trainer.restore(saved, partial(self._builder.plugins.continue_from, self._run))
        except Exception as error:
            if _is_memory_or_gpu_error(error):
                raise
            traceback.print_exc()
            cause = f"its checkpoint cannot be used: {_summary(error)}"
            text = f"starts again from step 0, as {cause} ({self._claim.checkpoint})"
            self._emit(Event("notice", self._run.id, text=text))
            self._claim.add_setback(cause)
            self._claim.drop_checkpoint()
            self._started_over = True
            return None
        self._checkpoint_is_suspect = True
        return trainer

    def _fail(self, error: BaseException) -> Event:
        traceback.print_exception(error)
        # The retry resumes from the checkpoint, unless resuming from it is what just failed.
        has_other_cause = _is_memory_or_gpu_error(error) or isinstance(error, OSError)
        if self._checkpoint_is_suspect and not has_other_cause:
            self._claim.drop_checkpoint()
        failure = Failure(
            error=_summary(error),
            traceback="".join(traceback.format_exception(error)),
            provenance=self._builder.provenance(self._run),
        )
        self._claim.fail(failure)
        return Event("failed", self._run.id, self._step, failure.error)


def _is_memory_or_gpu_error(error: BaseException) -> bool:
    """True for memory and GPU errors, which say nothing about the checkpoint."""
    matches = isinstance(error, RuntimeError) and re.search("CUDA|cuDNN|allocate", str(error))
    return bool(matches) or isinstance(error, MemoryError | torch.cuda.OutOfMemoryError)


def _is_out_of_gpu_memory(error: BaseException) -> bool:
    """True if the GPU ran out of memory. cuDNN and cuBLAS report that with their own messages."""
    matches = re.search("out of memory|_ALLOC_FAILED|ALLOCATION_FAILED", str(error))
    return isinstance(error, torch.cuda.OutOfMemoryError) or bool(matches)


def _summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip().splitlines()[0][:300]
