"""The names of a dataset's examples, as kept predictions give them."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from dgbench.api.dataset import ExampleNames
from dgbench.api.images import Images


def example_names(by_domain: Mapping[str, ExampleNames | None]) -> dict[str, list[Any]]:
    """For the domains whose examples have names of their own, or are files.

    A file is named from the folder that all the files are in, so no name tells of this machine.
    """
    files = {d: each.paths for d, each in by_domain.items() if isinstance(each, Images)}
    start = _length_of_root([pick(paths) for paths in files.values() for pick in (min, max)])
    names: dict[str, list[Any]] = {
        domain: [_printable(path[start:]) for path in paths] for domain, paths in files.items()
    }
    for domain, each in by_domain.items():
        if each is not None and not isinstance(each, Images):
            given = np.asarray(each)
            is_text = given.dtype.kind not in "iu"
            names[domain] = list(map(_printable, given.tolist())) if is_text else given.tolist()
    return names


def _length_of_root(paths: list[str]) -> int:
    # By character, since a path may be spelt in any way, and has to be cut as it is spelt.
    return os.path.commonprefix(paths).rfind(os.sep) + 1  # noqa: RUF071


def _printable(name: object) -> str:
    return str(name).encode(errors="backslashreplace").decode()
