"""Inputs for a backbone that reads text: the dataset preprocesses only the numbers before it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dgbench.api.dataset import Dataset, checked_examples
from dgbench.api.inputs import Preprocessing
from dgbench.planning.backbones import BackboneEntry

if TYPE_CHECKING:
    from torch import Tensor

_TEXTS_SAMPLED = 5000


@dataclass(frozen=True)
class BesideText:
    """Preprocesses the numbers before `text_start` in one way, and the rest in another."""

    text_start: int
    numbers: Preprocessing | None
    text: Preprocessing

    def __call__(self, x: "Tensor") -> "Tensor":
        import torch

        numbers, text = x[:, : self.text_start], x[:, self.text_start :]
        return torch.cat([self.numbers(numbers) if self.numbers else numbers, self.text(text)], 1)


@dataclass(frozen=True)
class ToWidth:
    """Pads text with zeros, or cuts it, to a backbone's `text_width`."""

    width: int

    def __call__(self, text: "Tensor") -> "Tensor":
        import torch

        return torch.nn.functional.pad(text, (0, self.width - text.shape[1]))


def fit_beside_text(dataset: Dataset, x: "Tensor", text: Preprocessing) -> BesideText:
    start = dataset.text_start
    assert start is not None
    return BesideText(start, dataset.fit_preprocessing(x[:, :start]), text)


def text_notes(dataset: Dataset, backbone: BackboneEntry) -> tuple[str, ...]:
    if not backbone.cls.text_width:
        return ()
    domains = [np.asarray(checked_examples(dataset, d, 0).x) for d in dataset.domains]
    step = 1 + sum(map(len, domains)) // _TEXTS_SAMPLED
    sample = np.concatenate([x[::step, dataset.text_start :] for x in domains])
    return tuple(backbone.cls.notes_on_text(sample, backbone.options))
