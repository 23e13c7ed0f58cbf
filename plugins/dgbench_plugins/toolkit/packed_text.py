"""Text as rows of numbers, which is how it travels in a dataset's `x`.

Each number holds three bytes of UTF-8, which float32 keeps exactly, and zeros fill the row. A row
depends on nothing but its own text, so no vocabulary is shared between training and target rows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import dgbench as dg

NOT_NUMBERS = (
    "its inputs are text, which cannot be mixed or perturbed as numbers can. Set frozen = true, "
    "so that the algorithm works on the text's features"
)
_BETWEEN_CELLS = "\x1f"
_ROWS_AT_ONCE = 4096


def encoded(columns: Sequence[Sequence[str]]) -> list[bytes]:
    """Joins each row's cells, for `width_of` and `pack`."""
    return [
        _BETWEEN_CELLS.join(c.replace(_BETWEEN_CELLS, " ").replace("\0", " ") for c in row).encode()
        for row in zip(*columns, strict=True)
    ]


def width_of(rows: Sequence[bytes]) -> int:
    """Leaves room for a zero after the longest row."""
    return (max(map(len, rows)) + 2) // 3 + 1


def pack(rows: Sequence[bytes], out: NDArray[np.float32]) -> None:
    width = out.shape[1]
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = np.array(rows[start : start + _ROWS_AT_ONCE], f"S{3 * width}")
        quads = np.zeros((len(some), width, 4), np.uint8)
        quads[..., :3] = some.view(np.uint8).reshape(len(some), width, 3)
        out[start : start + len(some)] = quads.view("<u4")[..., 0]


def unpack(x: NDArray[Any]) -> list[list[str]]:
    """Each row's cells. A row that was cut short loses its broken last character."""
    found = []
    for start in range(0, len(x), _ROWS_AT_ONCE):
        some = x[start : start + _ROWS_AT_ONCE]
        some = some[:, : np.flatnonzero(some.any(axis=0)).max(initial=0) + 1]
        numbers = some.astype("<i4", order="C")
        if (numbers != some).any() or (numbers >> 24).any():
            raise dg.InputError(NOT_NUMBERS)
        triples = numbers.view(np.uint8).reshape(len(some), -1, 4)[..., :3].reshape(len(some), -1)
        rows = np.ascontiguousarray(triples).view(f"S{triples.shape[1]}")[:, 0].tolist()
        found += [row.decode(errors="ignore").split(_BETWEEN_CELLS) for row in rows]
    return found
