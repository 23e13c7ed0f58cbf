"""What an unfinished run has measured so far, for people to watch.

Its worker appends pieces to a file in the folder of its attempt. Each is encoded as a result is,
but names no run, so nothing that reads results accepts one. None holds a held-out domain's figures.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dgbench.api.selection import Split
from dgbench.store.results import Result

FILE_NAME = "curves.jsonl"
_END_OF_PIECE = re.compile(rb'\n\{"crc32":\d+\}\n')


def piece(
    steps: Sequence[int],
    splits: Sequence[Split],
    sums: Mapping[str, NDArray[Any]],
    log: Sequence[Mapping[str, float]],
) -> Result:
    return Result(
        state="done", spec={}, provenance={}, steps=steps, splits=splits, sums=sums, log=log
    )


def read(attempt: Path, sums: Collection[str] | None = None) -> Result | None:
    """The pieces as one, up to any that is damaged or half written. None if there are none."""
    pieces: list[Result] = []
    with suppress(OSError, ValueError):
        content, start = (attempt / FILE_NAME).read_bytes(), 0
        for end in _END_OF_PIECE.finditer(content):
            pieces.append(Result.decode(content[start : (start := end.end())], sums))
    if not pieces:
        return None
    return replace(
        pieces[0],
        steps=[step for each in pieces for step in each.steps],
        sums={n: np.concatenate([each.sums[n] for each in pieces], axis=1) for n in pieces[0].sums},
        log=[means for each in pieces for means in each.log],
    )
