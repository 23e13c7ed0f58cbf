"""One refined run: fits its model on the sources, and gives the logits of each split."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from dgbench.api.metric import Metric
from dgbench.api.refinement import Member, Refinement
from dgbench.api.selection import Split
from dgbench.api.space import Value
from dgbench.planning.chains import Chain
from dgbench.seeds import derive_seed
from dgbench.training.data.splits import Rows
from dgbench.training.refining.chain import Made, apply_chain, best_first, predict
from dgbench.training.refining.rows import Parts, RefiningData


@dataclass(frozen=True, kw_only=True)
class Refiner:
    chain: Chain
    hparams: Mapping[str, Value]
    #: Best first.
    members: Sequence[Member]
    data: RefiningData
    metric: Metric
    seed: int = 0
    #: Whether the members' own models may change as they predict.
    has_transductive_members: bool = False

    @cached_property
    def made(self) -> Made:
        """The model that is fitted on all the validation rows."""
        return self._fitted(self.data.facts.validation)

    def logits(self, split: Split) -> torch.Tensor:
        """For `data.evaluated[split]`, in that order. They depend on no other split's inputs."""
        (domain, part), rows = split, self.data.evaluated[split]
        is_validation = part == "out" and domain in self.data.facts.validation
        if not (is_validation and self.chain.fits_on_validation):
            return self._predict(self.made.model, rows, split)
        logits = torch.empty(len(rows), len(self.data.facts.classes))
        for model, unseen in self._cross_fitted:
            if (wanted := np.isin(rows, unseen[domain])).any():
                logits[torch.from_numpy(wanted)] = self._predict(model, rows[wanted], split)
        return logits

    @cached_property
    def _cross_fitted(self) -> list[tuple[Refinement, Parts]]:
        """A model for each half of the validation rows, with the half that it has not seen."""
        one, other = self.data.facts.halves(self.seed)
        return [(self._fitted(one).model, other), (self._fitted(other).model, one)]

    def _fitted(self, validation: Parts) -> Made:
        sources, members = self.data.sources(validation, self.metric), self.members
        if self.chain.combines and validation is not self.data.facts.validation:
            scores = [sources.score(each.load()) for each in members]
            members = [replace(members[i], score=scores[i]) for i in best_first(scores)]
        return apply_chain(self.chain, self.hparams, members, sources, self.data.device, self.seed)

    def _predict(self, model: Refinement, rows: Rows, split: Split) -> torch.Tensor:
        def logits_of(model: Refinement, rows: Rows) -> torch.Tensor:
            data, seed = self.data, derive_seed(self.seed, split)
            return predict(model, data.inputs(rows), len(data.facts.classes), data.device, seed)

        if model.uses_target_inputs or self.has_transductive_members:
            return logits_of(copy.deepcopy(model), rows)
        logits, first = logits_of(model, rows), int(model.batch_size)
        if not torch.allclose(logits_of(model, rows[:first]), logits[:first], 1e-3, 1e-3, True):
            raise ValueError(
                "predicting changed the refined model, so it has to set `uses_target_inputs = True`"
            )
        return logits
