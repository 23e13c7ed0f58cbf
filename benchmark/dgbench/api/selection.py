"""The base class of model-selection rules, and the view of the results that a rule is given."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np

from dgbench.api import options as options_api
from dgbench.api.metric import Metric, Scores, Sums
from dgbench.api.space import Value
from dgbench.errors import InputError

#: A domain and one of its splits: "in" (80%), "out" (20%) or "fold".
Split: TypeAlias = tuple[str, str]


@dataclass(frozen=True, kw_only=True)
class Domains:
    """The roles of a dataset's domains in one column of the table."""

    #: The sources with exact labels.
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    #: Further sources, of which only each example's group is known.
    coarse: tuple[str, ...] = ()


@dataclass(frozen=True)
class ExtraRun:
    """A run that a rule needs beside each candidate's main run, with the same hyperparameters."""

    #: Sources, exact or coarse, to hold out as well as the target.
    hold_out: tuple[str, ...] = ()
    #: (k, K): train without the kth of K folds of each source's "in" split, counting from 0.
    fold: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        domains = [self.hold_out] if isinstance(self.hold_out, str) else self.hold_out
        object.__setattr__(self, "hold_out", tuple(sorted(domains)))


@dataclass(frozen=True)
class Evaluations:
    """What a rule may see of one run."""

    #: The evaluated checkpoints. A run that diverged has fewer than the others, or none.
    steps: Sequence[int]
    sums: Mapping[Split, Sums]

    def pooled(self, domains: Iterable[str], split: str) -> Sums:
        """The sums over all examples of this split in these domains."""
        return _added([self.sums[domain, split] for domain in domains])


def _added(splits: Sequence[Sums]) -> Sums:
    first, *rest = splits
    return {name: sum((sums[name] for sums in rest), first[name]) for name in first}


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """One hyperparameter setting in one trial.

    Nothing measured on the target is in it, except the target's "out" split for an oracle.
    """

    hparams: Mapping[str, Value]
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    #: The run that trained on every source. The reported checkpoint is one of its own.
    main: Evaluations
    extra: Mapping[ExtraRun, Evaluations]
    #: The sweep's `select_metric`.
    metric: Metric
    #: The coarse sources, which are not in `sources`. Their splits have the group sums alone.
    coarse: tuple[str, ...] = ()

    def score(self, sums: Sums) -> Scores:
        """The sweep's `select_metric` at each checkpoint, signed so that higher is better."""
        return self.metric(sums) if self.metric.higher_is_better else -self.metric(sums)

    def mean_score(self, splits: Sequence[Sums]) -> Scores:
        """The mean `score` of several sources, each with equal weight.

        Sources where the metric is undefined are skipped. If that leaves none, or if the metric
        sets `pools_sources`, the sources are scored as one set.
        """
        scored = [sums for sums in splits if self.metric.applies_to(sums)]
        if self.metric.pools_sources or not scored:
            return self.score(_added(splits))
        return np.asarray(np.mean([self.score(sums) for sums in scored], axis=0))


class SelectionRule(ABC):
    """Chooses which candidate, at which step, is scored on the target."""

    plugin_kind: ClassVar[str] = "rule"
    Options: ClassVar[type[options_api.Options]] = options_api.Options
    #: An oracle is shown the target's "out" split, and every table says so.
    oracle: ClassVar[bool] = False
    #: Sums that it reads beyond those of the sweep's `select_metric`.
    needs: ClassVar[tuple[str, ...]] = ()
    #: True if it cannot judge a run that ended early. A sweep with `patience` then refuses it.
    needs_all_steps: ClassVar[bool] = False

    def __init__(self, options: options_api.Options | None = None) -> None:
        self.options = self.Options() if options is None else options

    @property
    def selects_by(self) -> str | None:
        """The name of its criterion, for captions. None means the sweep's `select_metric`."""
        return None

    def extra_runs(self, domains: Domains) -> Sequence[ExtraRun]:
        """The runs that it needs beside the main one. Raises InputError if it cannot apply."""
        return []

    @abstractmethod
    def scores(self, candidate: Candidate) -> Mapping[int, float]:
        """A score for each step that may be chosen. Higher is better."""

    def choose(self, scores: Sequence[Mapping[int, float]]) -> tuple[int, int] | None:
        """The winner's position in `scores` and its step, or None if there are no scores.

        Ties go to the later candidate and then the earlier step, as in DomainBed.
        """
        # Rounded, so that the order in which a mean was added up cannot break a tie.
        entries = [
            (round(float(score), 12), position, -step)
            for position, by_step in enumerate(scores)
            for step, score in by_step.items()
            if not math.isnan(score)
        ]
        if not entries:
            return None
        _, position, negated_step = max(entries)
        return position, -negated_step


def refuse_oracle_on_whole_target(name: str, rule: SelectionRule, score_target: str) -> None:
    if rule.oracle and score_target == "whole":
        raise InputError(
            f'the rule {name} is an oracle, and score_target = "whole" would score it on the '
            "very examples that it selected with"
        )
