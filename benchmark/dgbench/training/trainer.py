"""The one training loop."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.parameter import is_lazy

from dgbench.api.algorithm import Algorithm, Setup
from dgbench.api.averaging import Averaging, averaged_tensors
from dgbench.api.backbone import Backbone
from dgbench.api.metric import GROUP_SUMS, SUMS
from dgbench.api.options import Options
from dgbench.api.selection import Split
from dgbench.planning.spec import RunSpec
from dgbench.seeds import derive_seed
from dgbench.store.results import Probe, Result
from dgbench.training import randomness
from dgbench.training.acceleration import accelerated
from dgbench.training.data.run_data import RunData
from dgbench.training.data.trial_data import TrialData
from dgbench.training.evaluation.evaluate import empty_sums, evaluate
from dgbench.training.evaluation.probe import probe
from dgbench.training.state import snapshot
from dgbench.training.state.undo import Undo


class Trainer:
    """A run in progress. Call `advance` until it has `ended`; between calls it can be saved.

    It owns the global random generators, so a process trains one run at a time.
    """

    def __init__(
        self,
        spec: RunSpec,
        algorithm: type[Algorithm],
        make_backbone: Callable[..., Backbone],
        data: TrialData,
        averaging: type[Averaging] | None = None,
    ) -> None:
        self.spec = spec
        self._data = data
        self.run_data = RunData(spec, data, algorithm.uses_hierarchy)
        self._backbones_made = 0

        def make_seeded_backbone(
            input_shape: tuple[int, ...] = self.run_data.task.input_shape,
        ) -> Backbone:
            self._backbones_made += 1
            with randomness.isolated(self._seed("backbone", self._backbones_made)):
                return accelerated(make_backbone(input_shape=input_shape), spec)

        randomness.seed_all(self._seed("algorithm"), data.device)
        setup = Setup(
            task=self.run_data.task,
            hparams=spec.hparams,
            make_backbone=make_seeded_backbone,
            draw=lambda stream: self.run_data.draw(f"extra:{stream}"),
            optimizer=spec.optimizer,
        )
        self.algorithm = algorithm.create(setup, data.device)
        averaging = averaging or algorithm.averaging
        # An average that began earlier would hold weights from before the method took effect.
        warmups = [int(spec.hparams[name]) for name in algorithm.warmup]
        self._unaveraged_steps = max(0, self.algorithm.first_scored_step - 1, *warmups)
        rest = replace(setup.task, steps=spec.steps - self._unaveraged_steps)
        self._averaging = averaging(rest, spec.hparams).to(data.device) if averaging else None
        self.step = 0
        self.diverged = False
        self.seconds = 0.0
        self.resumed_at: list[int] = []
        self._initial_weights = self._predicting_weights()
        self.evaluated_steps: list[int] = []
        self.log: list[dict[str, float]] = []
        self._sums: list[dict[str, NDArray[Any]]] = []
        self._probe: Probe | None = None

    @property
    def ended(self) -> bool:
        return self.diverged or self.step >= self.spec.steps

    @property
    def untrained(self) -> bool:
        """True if the predictions come from trainable weights that have never changed."""
        before, now = self._initial_weights, self._predicting_weights()
        return bool(now) and len(before) == len(now) and all(map(torch.equal, before, now))

    def advance(self, evaluating: bool = True) -> None:
        """Makes one update, and evaluates if that is due. Evaluation does not affect training."""
        started = time.perf_counter()
        try:
            returned = self.algorithm.update(self.run_data.draw("main"))
        except Exception:
            # NaN weights make many operations raise. That is divergence, and not a bug to retry.
            if self._is_finite():
                raise
            self.diverged = True
            return
        if isinstance(returned, Mapping):
            self.algorithm.log(**returned)
        self.step += 1
        self.algorithm.step = self.step
        if self._averaging and (since := self.step - self._unaveraged_steps) > 0:
            self._averaging.observe(since, averaged_tensors(self.algorithm), self._validation_loss)
        if self.step % self.spec.eval_every == 0 or self.step == self.spec.steps:
            self.diverged = not self._is_finite()
            first_scored = min(self.algorithm.first_scored_step, self.spec.steps)
            if evaluating and not self.diverged and self.step >= first_scored:
                self.evaluate()
        elif self._data.device.type == "cpu":  # on a GPU, this check would stall every step
            self.diverged = not self.algorithm.logged.losses_are_finite()
        self.seconds += time.perf_counter() - started

    def evaluate(self) -> None:
        with self.scored_weights():
            seeds = self._evaluation_seeds(self.run_data.evaluated)
            self._sums.append(evaluate(self.algorithm, self.run_data, seeds))
            if self.spec.probe_steps and self.step == self.spec.steps:
                steps, seed = self.spec.probe_steps, self._seed("probe")
                self._probe = probe(self.algorithm, self.run_data, steps, seed)
        self.evaluated_steps.append(self.step)
        self.log.append(self.algorithm.logged.take())

    def result(self, provenance: Mapping[str, Any]) -> Result:
        by_step = self._sums or [empty_sums(self.run_data)]
        sums = {
            name: np.stack([each[name] for each in by_step], axis=1)[:, : len(self._sums)]
            for name in by_step[0]
        }
        return Result(
            state="diverged" if self.diverged else "done",
            spec=self.spec.model_dump(mode="json"),
            provenance={
                **provenance,
                "seconds": round(self.seconds, 3),
                "last_step": self.step,
                "resumed_at": self.resumed_at,
                "untrained": self.untrained,
            },
            steps=self.evaluated_steps,
            splits=list(self.run_data.evaluated),
            sums=sums,
            log=self.log,
            probe=self._probe,
        )

    def save(self, file: IO[bytes], code: Mapping[str, Any] = {}) -> None:
        state = {
            "source_hash": code.get("source_hash"),
            "code": code.get("code"),
            "resumed_at": self.resumed_at,
            "generators": randomness.get_state(self._data.device),
            "drawn": dict(self.run_data.drawn),
            "backbones_made": self._backbones_made,
            "averaging": self._averaging,
            "step": self.step,
            "seconds": self.seconds,
            "evaluated_steps": self.evaluated_steps,
            "log": self.log,
            "sums_by_step": self._sums,
        }
        snapshot.save(self.algorithm, state, self._data.device, file)

    def restore(
        self, file: IO[bytes], check_code: Callable[[Mapping[str, Any]], None] = lambda _: None
    ) -> None:
        """Loads a checkpoint. If it raises, this trainer is half restored and must not be used."""
        saved = snapshot.Saved(self.algorithm, self._data.device, file)
        state = saved.rest
        check_code({key: state.get(key) for key in ("source_hash", "code")})
        saved.restore_algorithm()
        self.resumed_at = [*state["resumed_at"], state["step"]]
        randomness.set_state(state["generators"], self._data.device)
        self.run_data.drawn.clear()
        self.run_data.drawn.update(state["drawn"])
        self._backbones_made = state["backbones_made"]
        self._averaging = state["averaging"] if self._averaging else None
        self.step, self.seconds = state["step"], state["seconds"]
        self.evaluated_steps, self.log = state["evaluated_steps"], state["log"]
        self._sums = state["sums_by_step"] if "sums_by_step" in state else _from_arrays(state)

    @contextmanager
    def scored_weights(self) -> Iterator[None]:
        """In the block, the algorithm has the weights to evaluate: the averaged ones, if any."""
        has_begun = self.step > self._unaveraged_steps
        average = self._averaging.weights() if self._averaging and has_begun else None
        if average is None:
            yield
            return
        undo = Undo(self.algorithm)
        for weight, value in zip(averaged_tensors(self.algorithm), average, strict=True):
            weight.copy_(value)
        try:
            yield
        finally:
            undo()

    def _validation_loss(self) -> float:
        splits = [(source, "out") for source in self.run_data.training]
        sums = evaluate(self.algorithm, self.run_data, self._evaluation_seeds(splits), plain=True)
        return float(np.mean(sums["loss"].sum(axis=1) / sums["examples"].sum(axis=1)))

    def _evaluation_seeds(self, splits: Iterable[Split]) -> dict[Split, int]:
        return {split: self._seed("evaluation", split, self.step) for split in splits}

    def _seed(self, purpose: str, *more: object) -> int:
        """A seed that is the same for every algorithm and candidate, so comparisons are paired."""
        return derive_seed(purpose, self.spec.randomness, self.spec.held_out, *more)

    def _predicting_weights(self) -> list[torch.Tensor]:
        """A checksum of each trainable tensor: the head's, or all if `forward` is overridden."""
        module: torch.nn.Module = self.algorithm
        if type(module).forward is Algorithm.forward:
            module = getattr(self.algorithm.backbone, "head", module)
        weights = [p for p in module.parameters() if p.requires_grad and not is_lazy(p)]
        return [weight.detach().abs().sum() for weight in weights]

    def _is_finite(self) -> bool:
        checks = [parameter.isfinite().all() for parameter in self.algorithm.parameters()]
        return self.algorithm.logged.losses_are_finite() and bool(torch.stack(checks).all())


def backbone_maker(
    backbone: type[Backbone], options: Options, spec: RunSpec, data: TrialData
) -> Callable[..., Backbone]:
    def make(input_shape: tuple[int, ...] = tuple(data.x.shape[1:])) -> Backbone:
        return backbone(tuple(input_shape), len(data.classes), options, spec.hparams)

    return make


def _from_arrays(state: Mapping[str, Any]) -> list[dict[str, NDArray[Any]]]:
    """Reads the sums from a checkpoint that has no "sums_by_step".

    Such a checkpoint holds two arrays of [steps, splits, sums, classes or groups].
    """
    by_step: list[dict[str, NDArray[Any]]] = [{} for _ in state["sums"]]
    for key, names in [("sums", SUMS), ("group_sums", GROUP_SUMS)]:
        for sums, stacked in zip(by_step, state.get(key, ()), strict=False):
            if stacked.size:
                sums.update(zip(names, stacked.swapaxes(0, 1), strict=True))
    return by_step
