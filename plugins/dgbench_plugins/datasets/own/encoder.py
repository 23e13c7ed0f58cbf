"""Turning a table's rows into a network's inputs. Fitted on one run's training rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

import dgbench as dg
from dgbench_plugins.datasets.own.tf_idf import Vocabulary
from dgbench_plugins.toolkit.packed_text import unpack

MAX_CATEGORIES = 100


@dataclass(frozen=True)
class Encoder:
    """Standardised numbers, then a flag for each that can be missing, then one-hot categories.

    A missing number becomes the mean. A category that training saw once or never has no flag.
    Last come the TF-IDF values of each text column.
    """

    scaling: dg.Scaling
    numeric: torch.Tensor
    with_gaps: torch.Tensor
    #: For each category's flag: its column, and its code in that column.
    flag_columns: torch.Tensor
    flag_codes: torch.Tensor
    #: Each column's least and greatest value, or zeros if it has none.
    ranges: Sequence[Sequence[float]] = ()
    vocabularies: Sequence[Vocabulary] = ()

    @property
    def n_outputs(self) -> int:
        words = sum(len(each.idf) for each in self.vocabularies)
        return len(self.numeric) + len(self.with_gaps) + len(self.flag_columns) + words

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        if not self.vocabularies:
            return self._without_text(x)
        text_start = self.scaling.offset.shape[1]
        others = self._without_text(x[:, :text_start])
        # Filled in place, since for an estimator this is by far the run's largest array.
        out, start = np.zeros((len(x), self.n_outputs), np.float32), others.shape[1]
        for vocabulary, texts in zip(self.vocabularies, _texts(x[:, text_start:]), strict=True):
            vocabulary.weigh(texts, out[:, start : (start := start + len(vocabulary.idf))])
        whole = torch.from_numpy(out).to(x.device)
        whole[:, : others.shape[1]] = others
        return whole

    def _without_text(self, x: torch.Tensor) -> torch.Tensor:
        parts = [
            self.scaling(x)[:, self.numeric],
            x[:, self.with_gaps].isnan(),
            x[:, self.flag_columns] == self.flag_codes.to(x.device),
        ]
        return torch.cat([part.float() for part in parts], dim=1)

    @classmethod
    def fit(cls, x: torch.Tensor, is_categorical: Sequence[bool], most_words: int = 0) -> Self:
        """Whatever follows the columns of `is_categorical` is packed text."""
        text_start = len(is_categorical)
        columns = _texts(x[:, text_start:]) if x.shape[1] > text_start else []
        vocabularies = [Vocabulary.fit(texts, most_words) for texts in columns]
        others = cls._fit_without_text(x[:, :text_start], is_categorical)
        return replace(others, vocabularies=vocabularies)

    @classmethod
    def _fit_without_text(cls, x: torch.Tensor, is_categorical: Sequence[bool]) -> Self:
        numeric = [i for i, categorical in enumerate(is_categorical) if not categorical]
        has_gaps = x.sum(dim=0).isnan().tolist()
        flags = [
            (i, code)
            for i, categorical in enumerate(is_categorical)
            if categorical
            for code in _common_codes(x[:, i].cpu().long())
        ]
        with_gaps = [i for i in numeric if has_gaps[i]]
        lists = [numeric, with_gaps, [i for i, _ in flags], [code for _, code in flags]]
        numbers, gaps, columns, codes = _tensors(lists, x.device)
        scaling = dg.Scaling.standardizing(x) if is_categorical else dg.Scaling(x[:1], x[:1])
        values = x.cpu().numpy()
        ranges = np.nan_to_num([np.fmin.reduce(values), np.fmax.reduce(values)]).T.tolist()
        return cls(scaling, numbers, gaps, columns, codes, ranges)

    def to_json(self) -> dict[str, Any]:
        """Leaves out `flag_codes`: an exported model numbers each column's flags 0, 1, 2, ..."""
        lists = {name: getattr(self, name).tolist() for name in _LISTS}
        vocabularies = [each.to_json() for each in self.vocabularies]
        saved = {"scaling": self.scaling.to_json(), "ranges": self.ranges, **lists}
        return saved | ({"vocabularies": vocabularies} if vocabularies else {})

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        columns = torch.tensor(saved["flag_columns"], dtype=torch.long)
        codes = (torch.arange(len(columns)) - torch.searchsorted(columns, columns)).tolist()
        lists = [saved["numeric"], saved["with_gaps"], codes]
        numbers, gaps, flag_codes = _tensors(lists, torch.device("cpu"))
        vocabularies = list(map(Vocabulary.from_json, saved.get("vocabularies", ())))
        scaling, ranges = dg.Scaling.from_json(saved["scaling"]), saved.get("ranges", ())
        return cls(scaling, numbers, gaps, columns, flag_codes, ranges, vocabularies)


_LISTS = ("numeric", "with_gaps", "flag_columns")


def _texts(packed: torch.Tensor) -> list[Sequence[str]]:
    """By column."""
    return list(zip(*unpack(packed.cpu().numpy()), strict=True))


def _tensors(lists: Sequence[Sequence[int]], device: torch.device) -> list[torch.Tensor]:
    return [torch.tensor(each, dtype=torch.long, device=device) for each in lists]


def _common_codes(codes: torch.Tensor) -> list[int]:
    """The most frequent codes that occur at least twice.

    Ties are broken by first appearance, because the order of codes depends on the target's rows.
    """
    counts = codes.bincount()
    first = torch.full_like(counts, len(codes))
    first.scatter_reduce_(0, codes, torch.arange(len(codes)), "amin")
    order = (first - counts * (len(codes) + 1)).argsort()[:MAX_CATEGORIES]
    return list(order[counts[order] > 1].tolist())
