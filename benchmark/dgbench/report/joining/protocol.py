"""A protocol in the terms that papers state, so that any two can be compared."""

import re
import unicodedata
from collections.abc import Mapping
from typing import NamedTuple

from dgbench.importing.run_source import published_backbone
from dgbench.planning.plan import DatasetPlan, Plan


class Contrast(NamedTuple):
    """A term in which two protocols differ. Its values are left out if they would say nothing."""

    term: str
    theirs: str = ""
    ours: str = ""

    def __str__(self) -> str:
        return f"{self.term} {self.theirs} against {self.ours}" if self.theirs else self.term


def terms(plan: Plan, dataset: DatasetPlan) -> dict[str, str]:
    """Each value is text, named by its key in a sweep file."""
    trained = [row.trained for row in dataset.algorithms]
    values = {
        "backbone": _backbone(dataset),
        "frozen": dataset.frozen is not None,
        "steps": dataset.steps,
        "trials": plan.trials,
        "candidates": max(len(s) // a.grid_size for a in trained for s in a.settings),
        "select": plan.select,
        "select_metric": plan.select_metric,
        "score_target": plan.score_target,
        "hold_out": dataset.hold_out,
        "patience": max(
            (a.patience.evaluations for a in dataset.algorithms if a.patience), default="none"
        ),
        "eval_every": dataset.eval_every,
        "sampler": dataset.sampler,
        "optimizer": dataset.optimizer,
        "stratify": dataset.stratify,
        "precision": dataset.precision,
        "image_cache": dataset.image_cache,
    }
    return {key: as_text(value) for key, value in values.items()}


def contrasts(theirs: Mapping[str, object], ours: Mapping[str, object]) -> list[Contrast]:
    """Covers the terms that both state."""
    return [
        Contrast(term, as_text(value), as_text(ours[term]))
        for term, value in theirs.items()
        if term in ours and as_text(value) != as_text(ours[term])
    ]


def as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value) or "empty"


def loosely(name: str) -> str:
    """A form for comparing names, in which "Office-Home" is "OfficeHome". A sign is kept."""
    plain = unicodedata.normalize("NFKC", name).strip().casefold().removesuffix(".")
    return re.sub(r"(?<=\w)[\s_-]+", "", plain)


def _backbone(dataset: DatasetPlan) -> str:
    backbone = dataset.frozen or dataset.backbone
    options = dataset.frozen_options if dataset.frozen else dataset.backbone_options
    title = published_backbone(backbone.title)
    if options.get("weights"):
        title += " from a local file"
    if options.get("pretrained") is False:
        return f"{title} without pretraining"
    return title + " with unfrozen batch norm" * (options.get("freeze_bn") is False)
