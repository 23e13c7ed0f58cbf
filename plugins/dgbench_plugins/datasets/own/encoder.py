"""Turning a table's rows into a network's inputs. Fitted on one run's training rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch

import dgbench as dg

MAX_CATEGORIES = 100


@dataclass(frozen=True)
class Encoder:
    """Standardised numbers, then a flag for each that can be missing, then one-hot categories.

    A missing number becomes the mean. A category that training saw once or never has no flag.
    """

    scaling: dg.Scaling
    numeric: torch.Tensor
    with_gaps: torch.Tensor
    #: For each category's flag: its column, and its code in that column.
    flag_columns: torch.Tensor
    flag_codes: torch.Tensor

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        parts = [
            self.scaling(x)[:, self.numeric],
            x[:, self.with_gaps].isnan(),
            x[:, self.flag_columns] == self.flag_codes.to(x.device),
        ]
        return torch.cat([part.float() for part in parts], dim=1)

    @classmethod
    def fit(cls, x: torch.Tensor, is_categorical: Sequence[bool]) -> Self:
        numeric = [i for i, categorical in enumerate(is_categorical) if not categorical]
        has_gaps = x.sum(dim=0).isnan().tolist()
        flags = [
            (i, code)
            for i, categorical in enumerate(is_categorical)
            if categorical
            for code in _common_codes(x[:, i].cpu().long())
        ]
        if not numeric and not flags:
            raise dg.InputError("no input column holds numbers, or a category that occurs twice")
        with_gaps = [i for i in numeric if has_gaps[i]]
        lists = [numeric, with_gaps, [i for i, _ in flags], [code for _, code in flags]]
        return cls(dg.Scaling.standardizing(x), *_tensors(lists, x.device))

    def to_json(self) -> dict[str, Any]:
        """Leaves out `flag_codes`: an exported model numbers each column's flags 0, 1, 2, ..."""
        lists = {name: getattr(self, name).tolist() for name in _LISTS}
        return {"scaling": self.scaling.to_json(), **lists}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        columns = torch.tensor(saved["flag_columns"], dtype=torch.long)
        codes = (torch.arange(len(columns)) - torch.searchsorted(columns, columns)).tolist()
        tensors = _tensors([*(saved[name] for name in _LISTS), codes], torch.device("cpu"))
        return cls(dg.Scaling.from_json(saved["scaling"]), *tensors)


_LISTS = ("numeric", "with_gaps", "flag_columns")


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
