"""Applies a chain of refinements to some members, and predicts with the outcome."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import nn

from dgbench.api.algorithm import Algorithm
from dgbench.api.refinement import Inputs, Member, Refinement, Sources
from dgbench.api.space import Value
from dgbench.planning.chains import Chain, Stage
from dgbench.seeds import derive_seed
from dgbench.training import randomness
from dgbench.training.evaluation.evaluate import checked_logits


@dataclass(frozen=True)
class Made:
    model: Refinement
    #: The members that it was built from, in the order that builds the same modules again.
    members: Sequence[Member]
    #: The cost of a prediction, in forward passes of one of them.
    passes: float


def apply_chain(
    chain: Chain,
    hparams: Mapping[str, Value],
    members: Sequence[Member],
    sources: Sources | None,
    device: torch.device,
    seed: int = 0,
) -> Made:
    """`members` are best first. Without `sources` the modules are built, and not fitted."""

    def refined(stage: Stage, given: Sequence[Member]) -> Refinement:
        with randomness.isolated(derive_seed(seed, stage.name), device):
            model = stage.cls(given, {name: hparams[name] for name in stage.space})
            model.to(device).eval()
            if sources:
                model.fit(given, sources)
        return model.eval()

    def as_member(model: Refinement, earlier: Member) -> Member:
        plain = plainest(model)
        with randomness.isolated(seed, device):
            score = sources.score(plain) if sources else earlier.score
        return replace(earlier, score=score, load=partial(copy.deepcopy, plain))

    origins = current = list(members if chain.combines else members[:1])
    passes = 1.0
    for stage in chain.stages[:-1]:
        groups = [current] if stage.cls.combines else [[each] for each in current]
        made = [(refined(stage, group), group[0]) for group in groups]
        passes *= max(model.passes for model, _ in made)
        current = [as_member(*each) for each in made]
        if len(current) > 1:
            order = best_first([each.score for each in current])
            origins, current = [origins[i] for i in order], [current[i] for i in order]
    last = refined(chain.stages[-1], current)
    return Made(last, origins, passes * last.passes)


def best_first(scores: Sequence[float]) -> list[int]:
    """Positions by score. Ties keep their order. `SourceValidation` has rounded the scores."""
    ranks = [math.inf if math.isnan(score) else -score for score in scores]
    return sorted(range(len(scores)), key=ranks.__getitem__)


def plainest(model: nn.Module) -> nn.Module:
    """The module that gives the logits, without a wrapper that only calls it."""
    if isinstance(model, Algorithm) and type(model).forward is Algorithm.forward:
        return model.backbone
    if isinstance(model, Refinement) and type(model).forward is Refinement.forward:
        return model.model
    return model


def predict(
    model: Refinement, inputs: Inputs, n_classes: int, device: torch.device, seed: int
) -> torch.Tensor:
    """The logits, on the CPU. A model that adapts is changed by this, so pass a copy of it."""
    pieces = [torch.zeros(0, n_classes)]
    with randomness.isolated(seed, device):
        if model.uses_target_inputs:
            model.adapt(inputs)
        with torch.no_grad():
            for x in inputs.batches(int(model.batch_size)):
                pieces.append(checked_logits(model, x, n_classes).detach().float().cpu())
    return torch.cat(pieces)
