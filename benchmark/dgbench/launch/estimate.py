"""Estimates the time and disk space that a sweep still needs here, by timing a few steps."""

import io
import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

import numpy as np
import torch

from dgbench.api.images import Images
from dgbench.errors import blaming
from dgbench.launch.rehearsal import Rehearsal, Stage
from dgbench.launch.room import evaluated_rows
from dgbench.launch.worker_pool import Slot
from dgbench.planning.frozen import FrozenView
from dgbench.planning.plan import DataKey, Plan, Run
from dgbench.planning.shared_updates import Runs, trainings
from dgbench.training import devices
from dgbench.training.data import frozen
from dgbench.training.evaluation.evaluate import evaluate
from dgbench.training.evaluation.probe import probe
from dgbench.training.run_builder import RunBuilder
from dgbench.training.trainer import Trainer

#: How long to time each algorithm's steps, and then its evaluation.
_SECONDS_TIMED = 0.3
#: For the predictions of one parent.
_SECONDS_TO_READ = 0.02
_FEWEST_STEPS, _IMAGES_TIMED = 2, 8


@dataclass(frozen=True)
class Estimate:
    seconds: float
    #: The training time of all runs together, by dataset and algorithm.
    run_seconds: dict[tuple[str, str], float]
    result_bytes: int
    #: The most that checkpoints take at one time.
    checkpoint_bytes: int
    cache_bytes: int


@dataclass(frozen=True)
class _Cost:
    """The measured cost of one algorithm on one dataset."""

    setup: float
    #: The smallest and the largest batch size, and the seconds per step for each.
    batch_rows: list[int]
    steps: list[float]
    #: The seconds that an evaluation takes: a fixed part, and a part per example.
    evaluation: float
    example: float
    result_bytes: tuple[int, int]
    checkpoint_bytes: int


@dataclass(frozen=True)
class _DatasetCost:
    sizes: dict[str, int]
    loading: float
    probe: float
    features: float
    cache_bytes: int


#: The seconds that a worker takes to start, and the costs of the algorithms and the datasets.
_Measured = tuple[float, list[_Cost], dict[DataKey, _DatasetCost]]


def estimate(plan: Plan, runs: Sequence[Run], slots: Sequence[Slot]) -> Estimate:
    """Times the same steps in all slots at once, because workers slow each other down."""
    groups: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in runs:
        groups[_row(run)].append(run)
    timed = [each[0].parents[:1] or each for each in groups.values()]
    extreme_runs = [[min(each, key=_batch_rows), max(each, key=_batch_rows)] for each in timed]
    together = list(trainings(runs))
    slots = slots[: len(together)]
    measured = _measure_in_processes(plan, extreme_runs, slots)
    run_seconds = dict.fromkeys(groups, 0.0)
    for _, costs, data in measured:
        cost_of = dict(zip(groups, costs, strict=True))
        for each in together:
            for run, seconds in zip(each, _shares(each, cost_of, data), strict=True):
                run_seconds[_row(run)] += seconds / len(measured)
    startup, costs, data = measured[0]
    trials = len({run.spec.trial for run in runs})
    shared = sum(run_seconds.values()) + sum(each.features for each in data.values())
    loading = trials * sum(each.loading for each in data.values())
    seconds_per_worker = 2 * startup + loading  # the launcher also needs time to start
    rounds = math.ceil(len(together) / len(slots))
    sizes = {
        row: 0 if groups[row][0].parents else cost.checkpoint_bytes
        for row, cost in zip(groups, costs, strict=True)
    }
    return Estimate(
        seconds=seconds_per_worker + shared / len(together) * rounds,
        run_seconds=run_seconds,
        result_bytes=sum(
            cost.result_bytes[0] + cost.result_bytes[1] * run.spec.evaluations
            for cost, each in zip(costs, groups.values(), strict=True)
            for run in each
        ),
        checkpoint_bytes=len(slots) * max(sum(sizes[_row(r)] for r in each) for each in together),
        cache_bytes=sum(each.cache_bytes for each in data.values()),
    )


def _row(run: Run) -> tuple[str, str]:
    return run.dataset.label, run.algorithm.label


def _batch_rows(run: Run) -> int:
    sources = len(run.dataset.domains) - len(run.spec.held_out) - len(run.spec.unused)
    if run.spec.sampler == "full":
        return sources
    return int(run.spec.hparams["batch_size"]) * (1 if run.spec.sampler == "pooled" else sources)


def _shares(
    runs: Runs, costs: Mapping[tuple[str, str], _Cost], data: Mapping[DataKey, _DatasetCost]
) -> list[float]:
    """The seconds of runs that are trained together. They split the cost of the updates."""
    if (run := runs[0]).parents:
        return [_refining_seconds(run, costs[_row(run)], data[run.data_key])]
    common = min(_training_seconds(run, costs[_row(run)]) for run in runs)
    saved = common - common / len(runs)
    return [_seconds(run, costs[_row(run)], data[run.data_key]) - saved for run in runs]


def _refining_seconds(run: Run, cost: _Cost, data: _DatasetCost) -> float:
    """Takes a parent's cost. Each run that it uses counts as built and evaluated once."""
    assert run.algorithm.refines
    if not run.needs_data:
        return _SECONDS_TO_READ * len(run.parents)
    evaluation = cost.evaluation + evaluated_rows(run.spec, data.sizes) * cost.example
    return (cost.setup + evaluation) * (len(run.parents) if run.algorithm.refines.combines else 1)


def _training_seconds(run: Run, cost: _Cost) -> float:
    step = float(np.interp(_batch_rows(run), cost.batch_rows, cost.steps))
    return cost.setup + run.spec.steps * step


def _seconds(run: Run, cost: _Cost, data: _DatasetCost) -> float:
    spec = run.spec
    evaluation = cost.evaluation + evaluated_rows(spec, data.sizes) * cost.example
    return _training_seconds(run, cost) + spec.evaluations * evaluation + data.probe


def _measure_in_processes(
    plan: Plan, extreme_runs: Sequence[Sequence[Run]], slots: Sequence[Slot]
) -> list[_Measured]:
    with Rehearsal(plan, slots) as rehearsal:
        return rehearsal.call(partial(_measure, extreme_runs))


def _measure(extreme_runs: Sequence[Sequence[Run]], stage: Stage) -> _Measured:
    builder, costs, data = stage.builder, [], dict[DataKey, _DatasetCost]()
    for small, large in extreme_runs:
        with blaming(f"{small.algorithm.label} on {small.dataset.label}"):
            if small.data_key not in data:
                data[small.data_key] = _dataset_cost(builder, small)
            costs.append(_cost(builder, [small, large][: 1 + (small is not large)]))
    return stage.start_seconds, costs, data


def _now(device: torch.device) -> float:
    devices.synchronize(device)
    return time.perf_counter()


def _cost(builder: RunBuilder, runs: Sequence[Run]) -> _Cost:
    device, steps = builder.device, []
    builder.trainer(runs[0])  # not timed: the first call also imports and warms caches
    for run in runs:
        started = _now(device)
        trainer = builder.trainer(_past_warmup(builder, run), builder.wishes(run))
        setup = _now(device) - started
        steps.append(_step_seconds(trainer, device))
    evaluation, example = _evaluation_seconds(trainer, device)
    empty, checkpoint = len(trainer.result({}).encode()), io.BytesIO()
    trainer.evaluate()
    if not _has_one_step(trainer):
        trainer.save(checkpoint)
    return _Cost(
        setup=setup,
        batch_rows=list(map(_batch_rows, runs)),
        steps=steps,
        evaluation=evaluation,
        example=example,
        result_bytes=(empty, len(trainer.result({}).encode()) - empty),
        checkpoint_bytes=checkpoint.tell(),
    )


def _has_one_step(trainer: Trainer) -> bool:
    return trainer.algorithm.is_fitted_at_once or trainer.algorithm.makes_no_updates


def _past_warmup(builder: RunBuilder, run: Run) -> Run:
    """Shortens each warm-up, so that typical steps are timed.

    A warm-up that takes more than half of the run is kept, because its steps are the typical ones.
    """
    hparams = dict(run.spec.hparams)
    for name in builder.registry.load("algorithm", run.spec.algorithm.name).warmup:
        if int(hparams[name]) <= run.spec.steps / 2:
            hparams[name] = min(int(hparams[name]), 1)
    # No schedule, since more steps may be timed than the run has.
    changes = {"hparams": hparams, "probe_steps": 0, "schedule": None}
    return replace(run, spec=run.spec.model_copy(update=changes))


def _step_seconds(trainer: Trainer, device: torch.device) -> float:
    """Returns the seconds per step.

    Steps are timed in pairs, because some methods alternate between two kinds of step. The first
    pair only warms the caches.
    """
    times = [_now(device)]
    if _has_one_step(trainer):
        trainer.advance(evaluating=False)
        return _now(device) - times[0]
    while not trainer.replayer.is_settled and not trainer.diverged:
        trainer.advance(evaluating=False)
    while len(times) <= _FEWEST_STEPS or times[-1] - times[1] < _SECONDS_TIMED:
        for _ in range(2):
            trainer.advance(evaluating=False)
        times.append(_now(device))
    return float(median(np.diff(times[1:]))) / 2


def _evaluation_seconds(trainer: Trainer, device: torch.device) -> tuple[float, float]:
    """Returns the fixed seconds of an evaluation, and the seconds per example.

    Each split has a fixed cost, so this fits a line through the times at two sizes. It leaves the
    trainer's splits truncated.
    """
    data = trainer.run_data
    whole = dict(data.evaluated)

    def timed(limit: int) -> tuple[int, float]:
        data.evaluated = {split: each[:limit] for split, each in whole.items()}
        times = [_now(device)]
        for _ in range(2):  # a new shape of input makes torch prepare new kernels
            evaluate(trainer.algorithm, data, dict.fromkeys(whole, 0))
            times.append(_now(device))
        return sum(map(len, data.evaluated.values())), float(np.diff(times).min())

    limit, longest = 1, max(map(len, whole.values()))
    few, least = many, spent = timed(limit)
    while limit < longest and spent < least + max(least, _SECONDS_TIMED / 3):
        limit *= 4
        many, spent = timed(limit)
    example = max(0, spent - least) / max(1, many - few)
    return max(0, spent - many * example), example


def _dataset_cost(builder: RunBuilder, run: Run) -> _DatasetCost:
    device, started = builder.device, _now(builder.device)
    data = builder.trial_data(run)
    loading, rows = _now(device) - started, len(data.labels)
    probing = features = cache_bytes = 0.0
    if run.spec.probe_steps:
        trainer = builder.trainer(run)
        started = _now(device)
        probe(trainer.algorithm, trainer.run_data, run.spec.probe_steps, 0)
        probing = _now(device) - started
    if isinstance(data.x, Images) and run.spec.image_cache:
        cache_bytes = math.prod(data.x.shape)
    if isinstance(view := data.dataset, FrozenView) and run.spec.frozen:
        extractor = frozen.FrozenFeatures(view.inner, view.extractor, run.spec.frozen, device)
        some = view.inner.examples(view.domains[0], run.spec.trial).x[:_IMAGES_TIMED]
        some = extractor.read_by_extractor(some)
        frozen.extract(extractor.network, some, device)
        started = _now(device)
        frozen.extract(extractor.network, some, device)
        features = (_now(device) - started) / len(some) * extractor.lacking(run.spec.trial)
        cache_bytes = 4 * rows * view.input_shape[0]
    sizes = {domain: span.stop - span.start for domain, span in data.spans.items()}
    return _DatasetCost(sizes, loading, probing, features, int(cache_bytes))
