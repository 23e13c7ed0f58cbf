"""What is trained and timed. Each function runs in the processes of a `Rehearsal`."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dgbench.errors import InputError
from dgbench.launch.rehearsal import Stage
from dgbench.planning.plan import Run
from dgbench.planning.spec import Precision
from dgbench.training import devices
from dgbench.training.replay.side_by_side import SideBySide
from dgbench.training.run_builder import RunBuilder
from dgbench.training.trainer import Trainer

COMPARED_STEPS = 30
#: For the large network, whose own batches would take a CPU seconds each.
_CPU_BATCH_SIZE = 4


@dataclass(frozen=True)
class Way:
    """How to train."""

    replay: bool = False
    runs_per_worker: int = 1
    on_cpu: bool = False
    precision: Precision = "fp32"


def weight_changes(stage: Stage, rows: Sequence[str], way: Way) -> list[NDArray[Any]]:
    """For each row, by how much a few steps move each weight."""
    builder, changes, settled = _builder(stage, way), dict[str, NDArray[Any]](), set[str]()
    devices.check_works(builder.device)
    is_together = way.runs_per_worker >= len(rows)

    def steps(row: str, run: Run) -> Iterator[Trainer]:
        before = _weights(trainer := builder.trainer(run))
        while trainer.step < COMPARED_STEPS:
            # Those that come first wait, so that all are replayed at the same time.
            if not (is_together and row in settled and len(settled) < len(rows)):
                trainer.advance(evaluating=False)
            _require_as_asked(trainer, way)
            settled.update([row] * trainer.replayer.is_settled)
            yield trainer
        changes[row] = _weights(trainer) - before

    side_by_side = SideBySide(builder, _refuse)
    for row in rows:
        run = _run(builder, row, way)
        if is_together:
            side_by_side.add(run, steps(row, run))
            while row not in settled:
                side_by_side.take_turns()
        else:
            for _ in steps(row, run):
                pass
    side_by_side.finish()
    return [changes[row] for row in rows]


def steps_per_second(stage: Stage, row: str, way: Way, seconds: float) -> float:
    """Of all the runs in this process. On a GPU it includes their evaluations."""
    builder, trainers = _builder(stage, way), list[Trainer]()
    run, device = _run(builder, row, way), builder.device
    is_over = False

    def steps() -> Iterator[Trainer]:
        trainers.append(trainer := builder.trainer(run))
        while not is_over:
            # A CPU makes too few steps here for evaluations to have their usual share.
            trainer.advance(evaluating=device.type != "cpu")
            _require_as_asked(trainer, way)
            yield trainer

    def count_steps() -> tuple[int, float]:
        devices.synchronize(device)
        return sum(each.step for each in trainers), time.perf_counter()

    side_by_side = SideBySide(builder, _refuse)
    advance: Callable[[], object]
    advance = side_by_side.take_turns if way.runs_per_worker > 1 else partial(next, steps())
    for _ in range(way.runs_per_worker):
        if way.runs_per_worker > 1:
            side_by_side.add(run, steps())
        while not (trainers and trainers[-1].replayer.is_settled and trainers[-1].step > 2):
            advance()
    stage.wait_for_others()
    first, started = count_steps()
    while time.perf_counter() < started + seconds:
        advance()
    last, ended = count_steps()
    is_over = True
    side_by_side.finish()
    return (last - first) / (ended - started)


def _builder(stage: Stage, way: Way) -> RunBuilder:
    settings = {"replay": way.replay, "runs_per_worker": way.runs_per_worker}
    device = torch.device("cpu") if way.on_cpu else stage.builder.device
    return RunBuilder(stage.builder.plan.model_copy(update=settings), device)


def _run(builder: RunBuilder, row: str, way: Way) -> Run:
    run = next(each for each in builder.plan.runs() if each.algorithm.label == row)
    hparams = dict(run.spec.hparams)
    if row == "large" and builder.device.type == "cpu":
        hparams["batch_size"] = _CPU_BATCH_SIZE
    changes = {"precision": way.precision, "hparams": hparams}
    return replace(run, spec=run.spec.model_copy(update=changes))


def _weights(trainer: Trainer) -> NDArray[Any]:
    flat = [each.detach().cpu().flatten() for each in trainer.algorithm.parameters()]
    return torch.cat(flat).numpy().astype(np.float64)


def _require_as_asked(trainer: Trainer, way: Way) -> None:
    if trainer.diverged:
        _refuse("a loss or a weight is not finite")
    if way.replay and trainer.replayer.why_eager:
        _refuse(trainer.replayer.why_eager)


def _refuse(cause: str) -> None:
    raise InputError(cause)
