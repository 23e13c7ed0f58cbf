"""The one training loop."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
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
from dgbench.training import randomness, snapshot
from dgbench.training.data import RunData, TrialData
from dgbench.training.evaluation import evaluate
from dgbench.training.probe import probe
from dgbench.training.undo import Undo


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
        self._run_data = RunData(spec, data, algorithm.uses_hierarchy)
        self._backbones_made = 0

        def make_seeded_backbone(**shape: tuple[int, ...]) -> Backbone:
            self._backbones_made += 1
            with randomness.isolated(self._seed("backbone", self._backbones_made)):
                return make_backbone(**shape)

        randomness.seed_all(self._seed("algorithm"), data.device)
        setup = Setup(
            task=self._run_data.task,
            hparams=spec.hparams,
            make_backbone=make_seeded_backbone,
            draw=lambda stream: self._run_data.draw(f"extra:{stream}"),
            optimizer=spec.optimizer,
        )
        self.algorithm = algorithm.create(setup, data.device)
        averaging = averaging or algorithm.averaging
        self._averaging = averaging(setup.task, spec.hparams) if averaging else None
        self.step = 0
        self.diverged = False
        self.seconds = 0.0
        self.resumed_at: list[int] = []
        self._initial_weights = self._predicting_weights()
        self.evaluated_steps: list[int] = []
        self.log: list[dict[str, float]] = []
        self._sums: list[NDArray[np.float64]] = []
        self._group_sums: list[NDArray[np.float64]] = []
        self._probe: Probe | None = None

    @property
    def ended(self) -> bool:
        return self.diverged or self.step >= self.spec.steps

    @property
    def untrained(self) -> bool:
        """Whether the run is being scored on weights that could have moved and have not."""
        before, now = self._initial_weights, self._predicting_weights()
        return bool(now) and len(before) == len(now) and all(map(torch.equal, before, now))

    def advance(self) -> None:
        """One update, and an evaluation if one is due."""
        started = time.perf_counter()
        try:
            returned = self.algorithm.update(self._run_data.draw("main"))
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
        if self._averaging:
            self._averaging.observe(
                self.step, averaged_tensors(self.algorithm), self._validation_loss
            )
        if self.step % self.spec.eval_every == 0 or self.step == self.spec.steps:
            self.diverged = not self._is_finite()
            first_scored = min(self.algorithm.first_scored_step, self.spec.steps)
            if not self.diverged and self.step >= first_scored:
                with self.scored_weights():
                    self._evaluate()
                self.log.append(self.algorithm.logged.take())
        elif self._data.device.type == "cpu":  # on a GPU, looking would stall every step
            self.diverged = not self.algorithm.logged.losses_are_finite()
        self.seconds += time.perf_counter() - started

    def result(self, provenance: Mapping[str, Any]) -> Result:
        splits = list(self._run_data.evaluated)
        sums = _by_name(self._sums, SUMS, len(splits), len(self._data.classes))
        if self.spec.hierarchy:
            sums |= _by_name(
                self._group_sums, GROUP_SUMS, len(splits), self.spec.hierarchy.n_groups
            )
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
            splits=splits,
            sums=sums,
            log=self.log,
            probe=self._probe,
        )

    def save(self, file: IO[bytes], source_hash: str) -> None:
        state = {
            "source_hash": source_hash,
            "resumed_at": self.resumed_at,
            "generators": randomness.get_state(self._data.device),
            "drawn": dict(self._run_data.drawn),
            "backbones_made": self._backbones_made,
            "averaging": self._averaging,
            "step": self.step,
            "seconds": self.seconds,
            "evaluated_steps": self.evaluated_steps,
            "log": self.log,
            "sums": np.array(self._sums),
            "group_sums": np.array(self._group_sums),
        }
        snapshot.save(self.algorithm, state, self._data.device, file)

    def restore(self, file: IO[bytes], source_hash: str) -> None:
        """If it raises, this trainer is half restored and of no further use."""
        saved = snapshot.Saved(self.algorithm, self._data.device, file)
        state = saved.rest
        if state["source_hash"] != source_hash:
            raise ValueError("it was saved by another version of the source")
        saved.restore_algorithm()
        self.resumed_at = [*state["resumed_at"], state["step"]]
        randomness.set_state(state["generators"], self._data.device)
        self._run_data.drawn.clear()
        self._run_data.drawn.update(state["drawn"])
        self._backbones_made = state["backbones_made"]
        self._averaging = state["averaging"] if self._averaging else None
        self.step, self.seconds = state["step"], state["seconds"]
        self.evaluated_steps, self.log = state["evaluated_steps"], state["log"]
        self._sums = list(state["sums"])
        self._group_sums = list(state["group_sums"]) if self.spec.hierarchy else []

    @contextmanager
    def scored_weights(self) -> Iterator[None]:
        """Inside, the algorithm has the weights that are evaluated: their average, if any."""
        average = self._averaging.weights() if self._averaging else None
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
        splits = [(source, "out") for source in self._run_data.training]
        by_class, _ = evaluate(self.algorithm, self._run_data, self._evaluation_seeds(splits))
        totals = dict(zip(SUMS, by_class.sum(axis=2).T, strict=True))
        return float(np.mean(totals["loss"] / totals["examples"]))

    def _evaluation_seeds(self, splits: Iterable[Split]) -> dict[Split, int]:
        return {split: self._seed("evaluation", split, self.step) for split in splits}

    def _seed(self, purpose: str, *more: object) -> int:
        """The same for every algorithm and candidate, which is what pairs their differences."""
        return derive_seed(purpose, self.spec.trial, self.spec.held_out, *more)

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

    def _evaluate(self) -> None:
        seeds = self._evaluation_seeds(self._run_data.evaluated)
        by_class, by_group = evaluate(self.algorithm, self._run_data, seeds)
        self._sums.append(by_class)
        self._group_sums.append(by_group)
        self.evaluated_steps.append(self.step)
        if self.spec.probe_steps and self.step == self.spec.steps:
            steps, seed = self.spec.probe_steps, self._seed("probe")
            self._probe = probe(self.algorithm, self._run_data, steps, seed)


def backbone_maker(
    backbone: type[Backbone], options: Options, spec: RunSpec, data: TrialData
) -> Callable[..., Backbone]:
    def make(input_shape: tuple[int, ...] = tuple(data.x.shape[1:])) -> Backbone:
        return backbone(tuple(input_shape), len(data.classes), options, spec.hparams)

    return make


def _by_name(
    by_step: Sequence[NDArray[np.float64]], names: Sequence[str], splits: int, width: int
) -> dict[str, NDArray[np.float64]]:
    """Each sum as [splits, steps, width]."""
    values = np.array(by_step).reshape(len(by_step), splits, len(names), width)
    return dict(zip(names, values.transpose(2, 1, 0, 3), strict=True))
