"""The one training loop."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import IO, Any, NoReturn, TypeAlias

import numpy as np
import torch
from torch.nn.parameter import is_lazy

from dgbench.api.algorithm import Algorithm, Setup
from dgbench.api.averaging import Averaging
from dgbench.api.backbone import Backbone
from dgbench.api.metric import Metric
from dgbench.api.selection import Split
from dgbench.errors import InputError
from dgbench.planning.backbones import BackboneEntry
from dgbench.planning.spec import RunSpec
from dgbench.store.kept import NewFiles
from dgbench.store.results import TRAINED_FROZEN_WEIGHTS, USED_OWN_OPTIMIZER, Result
from dgbench.training import randomness
from dgbench.training.acceleration import accelerated
from dgbench.training.data.policies import NO_POLICIES, Policies
from dgbench.training.data.run_data import RunData
from dgbench.training.data.trial_data import TrialData
from dgbench.training.evaluation.evaluate import empty_sums, evaluate, predict, sums_of
from dgbench.training.evaluation.probe import probe
from dgbench.training.keeping import Wishes
from dgbench.training.optimizer_watch import OptimizerWatch
from dgbench.training.replay.eligibility import back_end_for
from dgbench.training.replay.record import Recorder
from dgbench.training.replay.replayer import Replayer, StaleReplayError
from dgbench.training.schedule import Scheduler
from dgbench.training.scoring import Method, NotSharedError, Scoring
from dgbench.training.state import snapshot
from dgbench.training.state.frozen_weights import FrozenWeights

#: Takes the code that saved a checkpoint, and raises if the run cannot go on from it.
CheckCode: TypeAlias = Callable[[Mapping[str, Any]], None]


def _accept(code: Mapping[str, Any]) -> None:
    pass


class Trainer:
    """A run in progress. Call `advance` until it has `ended`; between calls it can be saved.

    Other runs that make the same updates can `join` it, each with a `Scoring` of its own. It owns
    the global random generators, so two trainers in one process need a `Lane` each.
    """

    def __init__(
        self,
        spec: RunSpec,
        algorithm: type[Algorithm],
        make_backbone: Callable[..., Backbone],
        data: TrialData,
        averaging: type[Averaging] | None = None,
        metric: Metric | None = None,
        wishes: Wishes | None = None,
        policies: Policies = NO_POLICIES,
        replay: bool | type[Recorder] = False,
    ) -> None:
        """`replay` says whether it is wanted where it suits, or else names its back end."""
        self.spec = spec
        self.data = data
        self.run_data = RunData(spec, data, algorithm, policies)
        self._backbones_made = 0
        self._scheduler = Scheduler(spec.schedule, spec.steps)
        back_end = back_end_for(spec, data.device, replay) if isinstance(replay, bool) else replay
        self.replayer = Replayer(spec, self.run_data, self._scheduler, back_end)

        def make_seeded_backbone(
            input_shape: tuple[int, ...] = self.run_data.task.input_shape,
        ) -> Backbone:
            self._backbones_made += 1
            with randomness.isolated(self.spec.paired_seed("backbone", self._backbones_made)):
                return accelerated(make_backbone(input_shape=input_shape), spec)

        randomness.seed_all(self.spec.paired_seed("algorithm"), data.device)
        setup = Setup(
            task=self.run_data.task,
            hparams=spec.hparams,
            make_backbone=make_seeded_backbone,
            draw=lambda stream: self.replayer.feed(partial(self.run_data.draw, f"extra:{stream}")),
            optimizer=spec.optimizer or Setup.optimizer,
            momentum=spec.momentum,
            training_rows=self.run_data.in_order,
            feed=self.replayer.feed,
        )
        self.algorithm = algorithm.create(setup, data.device)
        self.replayer.attach(self.algorithm)
        self.frozen_weights = FrozenWeights(self.algorithm)
        #: The run that it was built for, and after that any that have joined.
        self.scorings = [self._scoring(Method(spec, algorithm, averaging, metric, wishes))]
        self.step = 0
        self.diverged = False
        #: The most trainers that its process has had at one time, itself included.
        self.runs_at_once = 1
        self._optimizer_watch = OptimizerWatch(spec)
        self._initial_weights = self._predicting_weights()
        self._saved_with: Sequence[str] = ()

    @property
    def own(self) -> Scoring:
        return self.scorings[0]

    @property
    def evaluated_steps(self) -> list[int]:
        return self.own.evaluated_steps

    @property
    def log(self) -> list[dict[str, float]]:
        return self.own.log

    @property
    def ended(self) -> bool:
        return all(map(self.has_ended, self.scorings))

    def has_ended(self, scoring: Scoring) -> bool:
        return self.diverged or self.step >= self.spec.steps or scoring.is_out_of_patience

    @property
    def untrained(self) -> bool:
        """True if the predictions come from trainable weights that have never changed."""
        if self.algorithm.makes_no_updates:
            return False  # as it declares
        before, now = self._initial_weights, self._predicting_weights()
        return bool(now) and len(before) == len(now) and all(map(torch.equal, before, now))

    def join(
        self, method: Method, checkpoint: IO[bytes] | None = None, check_code: CheckCode = _accept
    ) -> Scoring | None:
        """Takes on a run that makes the same updates. Call it after any `restore`.

        Returns None unless both are at the start, or their checkpoints were saved together. The
        runs that have already joined are not harmed, even if it raises.
        """
        with randomness.isolated(0, self.data.device):
            scoring = self._scoring(method)
        if not (self.own.can_share and scoring.can_share) or bool(checkpoint) != bool(self.step):
            return None
        if checkpoint:
            with self._as_class(method.algorithm):
                state = self._saved(checkpoint).rest
            if state["step"] != self.step or method.spec.id not in self._saved_with:
                return None
            check_code({key: state.get(key) for key in ("source_hash", "code")})
            scoring.restore(state)
        for other in self.scorings:
            other.trained_with.append(method.spec.id)
            scoring.trained_with.append(other.spec.id)
        self.scorings.append(scoring)
        return scoring

    def advance(self, evaluating: bool = True) -> None:
        """Makes one update, and evaluates if that is due. Evaluation does not affect training."""
        started, scorings = time.perf_counter(), self._going_on()
        try:
            if not self.algorithm.makes_no_updates:
                with self._optimizer_watch.watching():
                    self.replayer.update(self.step)
        except Exception as error:
            # NaN weights make many operations raise. That is divergence, and not a bug to retry.
            if isinstance(error, StaleReplayError) or self._is_finite():
                raise
            self.diverged = True
            return
        self.step += 1
        self.algorithm.step = self.step
        is_due = self.step % self.spec.eval_every == 0 or self.step == self.spec.steps
        if is_due:
            self.diverged = not self._is_finite()
            self._require_schedule_applies()
        elif self.data.device.type == "cpu":  # on a GPU, this check would stall every step
            self.diverged = not self.algorithm.logged.losses_are_finite()
        updating = time.perf_counter() - started
        for scoring in scorings:
            started = time.perf_counter()
            scoring.observe(self.step, self._validation_loss)
            scoring.seconds += updating + time.perf_counter() - started
        first_scored = min(self.algorithm.first_scored_step, self.spec.steps)
        if evaluating and is_due and not self.diverged and self.step >= first_scored:
            self.evaluate()

    def evaluate(self) -> None:
        scorings, seeds = self._going_on(), self.evaluation_seeds(self.run_data.evaluated)
        for scoring in scorings:
            started = time.perf_counter()
            with scoring.scored_weights(self.step), self._predicting():
                logits = predict(self.algorithm, self.run_data, seeds)
                scoring.add(self.step, sums := sums_of(logits, self.run_data))
                scoring.keeping.add(self.step, sums, logits)
                is_last = self.step == self.spec.steps or scoring.is_out_of_patience
                if self.spec.probe_steps and is_last:
                    steps, seed = self.spec.probe_steps, self.spec.paired_seed("probe")
                    scoring.probe = probe(self.algorithm, self.run_data, steps, seed)
            scoring.seconds += time.perf_counter() - started
        self.replayer.collect_logs()
        means = self.algorithm.logged.take()
        for scoring in scorings:
            scoring.log.append(means)

    def skip_to(self, step: int, weights: Mapping[str, torch.Tensor]) -> None:
        """Takes the weights that were scored at this step, and evaluates. It cannot train on."""
        self.algorithm.load_state_dict(weights, strict=False)
        self.step = self.algorithm.step = step
        self.own.stop_averaging()
        self.evaluate()

    def result(self, provenance: Mapping[str, Any], scoring: Scoring | None = None) -> Result:
        """Take a run's result as soon as it has ended, since the others may train on."""
        scoring = scoring or self.own
        return Result(
            state="diverged" if self.diverged else "done",
            spec=scoring.spec.model_dump(mode="json"),
            provenance={
                **provenance,
                "seconds": round(scoring.seconds, 3),
                "last_step": self.step,
                "resumed_at": scoring.resumed_at,
                "untrained": self.untrained,
                **self.replayer.provenance(),
                **({"runs_at_once": self.runs_at_once} if self.runs_at_once > 1 else {}),
                **({"trained_with": scoring.trained_with} if scoring.trained_with else {}),
                **self._departures_from_recipe(),
            },
            steps=scoring.evaluated_steps,
            splits=list(self.run_data.evaluated),
            sums=scoring.stacked_sums(empty_sums(self.run_data)),
            log=scoring.log,
            probe=scoring.probe,
        )

    def files(self, scoring: Scoring | None = None) -> NewFiles:
        """What the run keeps with its result."""
        scoring = scoring or self.own
        return scoring.keeping.files(scoring.evaluated_steps)

    def save(
        self, file: IO[bytes], code: Mapping[str, Any] = {}, scoring: Scoring | None = None
    ) -> None:
        """Each run gets a whole checkpoint, from which it can also go on alone."""
        scoring = scoring or self.own
        self.replayer.collect_logs()
        state = scoring.state() | {
            "source_hash": code.get("source_hash"),
            "code": code.get("code"),
            "generators": randomness.get_state(self.data.device),
            "drawn": dict(self.run_data.drawn),
            "backbones_made": self._backbones_made,
            "is_schedule_idle": self._scheduler.is_idle,
            "has_met_its_optimizer": self._optimizer_watch.has_met_its_own,
            "replay": self.replayer.state(),
            "runs_at_once": self.runs_at_once,
            "step": self.step,
        }
        with self._as_class(scoring.method.algorithm):
            snapshot.save(self.algorithm, state, self.data.device, file, self.frozen_weights)

    def restore(self, file: IO[bytes], check_code: CheckCode = _accept) -> None:
        """Loads a checkpoint. If it raises, this trainer is half restored and must not be used."""
        saved = self._saved(file)
        state = saved.rest
        check_code({key: state.get(key) for key in ("source_hash", "code")})
        saved.restore_algorithm()
        self.own.restore(state)
        randomness.set_state(state["generators"], self.data.device)
        self.run_data.drawn.clear()
        self.run_data.drawn.update(state["drawn"])
        self._backbones_made = state["backbones_made"]
        self.step, self._saved_with = state["step"], state.get("trained_with", ())
        self._scheduler.is_idle &= state.get("is_schedule_idle", True)
        self._optimizer_watch.has_met_its_own = state.get("has_met_its_optimizer")
        self.replayer.restore(state.get("replay", {}))
        self.runs_at_once = state.get("runs_at_once", 1)

    def scored_weights(self) -> AbstractContextManager[None]:
        """In the block, the algorithm has the weights to evaluate: the averaged ones, if any."""
        return self.own.scored_weights(self.step)

    def _departures_from_recipe(self) -> dict[str, bool]:
        """Those that the algorithm does not declare."""
        has_another = self._optimizer_watch.has_met_its_own is False
        found = {
            TRAINED_FROZEN_WEIGHTS: self.frozen_weights.have_been_trained,
            USED_OWN_OPTIMIZER: has_another and not self.algorithm.fixed_optimizer,
        }
        return {name: True for name, is_found in found.items() if is_found}

    def _require_schedule_applies(self) -> None:
        """Or a table would name a schedule that had no effect."""
        if self._scheduler.is_idle and not self.untrained:
            raise InputError(
                "its weights change without a step of a torch optimizer that has an `lr`, so the "
                'schedule cannot reach it. Give its row schedule = "constant" and warmup_steps = 0'
            )

    def _scoring(self, method: Method) -> Scoring:
        return Scoring(method, self.algorithm, self.run_data, self.frozen_weights)

    def _saved(self, file: IO[bytes]) -> snapshot.Saved:
        return snapshot.Saved(self.algorithm, self.data.device, file, self.frozen_weights)

    def _going_on(self) -> list[Scoring]:
        return [each for each in self.scorings if not each.is_out_of_patience]

    @contextmanager
    def _as_class(self, cls: type[Algorithm]) -> Iterator[None]:
        """A checkpoint names its run's own class. The classes differ only in their `averaging`."""
        own, self.algorithm.__class__ = type(self.algorithm), cls
        try:
            yield
        finally:
            self.algorithm.__class__ = own

    @contextmanager
    def _predicting(self) -> Iterator[None]:
        """Evaluation restores the algorithm's state, but cannot take back what it was handed."""
        before = self.run_data.drawn.total(), self._backbones_made
        yield
        if len(self.scorings) > 1 and before != (self.run_data.drawn.total(), self._backbones_made):
            raise NotSharedError("predicting draws a batch or builds a backbone")

    def _validation_loss(self) -> float:
        splits = [(source, "out") for source in self.run_data.training]
        seeds = self.evaluation_seeds(splits)
        with self._predicting():
            sums = evaluate(self.algorithm, self.run_data, seeds, plain=True)
        return float(np.mean(sums["loss"].sum(axis=1) / sums["examples"].sum(axis=1)))

    def evaluation_seeds(self, splits: Iterable[Split]) -> dict[Split, int]:
        return {split: self.spec.paired_seed("evaluation", split, self.step) for split in splits}

    def _predicting_weights(self) -> list[torch.Tensor]:
        """A checksum of each trainable tensor: the head's, or all if `forward` is overridden."""
        module: torch.nn.Module = self.algorithm
        if type(module).forward is Algorithm.forward:
            module = getattr(self.algorithm.backbone, "head", module)
        weights = [p for p in module.parameters() if p.requires_grad and not is_lazy(p)]
        return [weight.detach().abs().sum() for weight in weights]

    def _is_finite(self) -> bool:
        self.replayer.collect_logs()
        checks = [parameter.isfinite().all() for parameter in self.algorithm.parameters()]
        are_finite = not checks or bool(torch.stack(checks).all())
        return self.algorithm.logged.losses_are_finite() and are_finite


def no_backbone(input_shape: tuple[int, ...] = ()) -> NoReturn:
    raise TypeError("an estimator has no backbone")


def backbone_maker(
    backbone: BackboneEntry, spec: RunSpec, data: TrialData
) -> Callable[..., Backbone]:
    def make(input_shape: tuple[int, ...] = tuple(data.x.shape[1:])) -> Backbone:
        return backbone.make(input_shape, data.classes, spec.hparams)

    return make
