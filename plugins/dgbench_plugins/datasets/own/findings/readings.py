"""The list of how each column of a table was read."""

from collections.abc import Mapping, Sequence

import numpy as np

import dgbench as dg
from dgbench_plugins.datasets.own.findings.read_table import ReadTable, Values
from dgbench_plugins.datasets.own.words import key


def listed_columns(
    header: Sequence[str],
    roles: Mapping[str, str],
    table: ReadTable | None,
    drop: Sequence[str],
    chosen: Sequence[str] | None,
) -> list[dg.Column]:
    """In the file's order. `roles` is by column, and `table` is None if the inputs are images."""
    read = {each.name: _reading(each) for each in table.inputs()} if table else {}
    read |= dict.fromkeys(table.texts if table else (), ("text", ""))
    dropped, wanted = set(map(key, drop)), set(map(key, chosen or header))
    listed = []
    for name in header:
        role = roles.get(name)
        if name in read:
            listed.append(dg.Column(name, f"{role}, input" if role else "input", *read[name]))
        elif role == "label" and table and table.is_regression:
            listed.append(dg.Column(name, role, *_reading(Values(name, table.y.astype("f4")))))
        elif role:
            listed.append(dg.Column(name, role, "path" if role == "image" else "category"))
        else:
            reasons = {
                "the images are the only input": table is None,
                "in `drop`": key(name) in dropped,
                "not in `columns`": key(name) not in wanted,
                "dates, or no name": True,
            }
            listed.append(dg.Column(name, "left out", "", next(filter(reasons.get, reasons))))
    return listed


def _reading(column: Values) -> tuple[str, str]:
    present = column.rows[~np.isnan(column.rows)]
    kind = "number" if column.levels is None else "category"
    if not len(present):
        return kind, "no values"
    if column.levels is None:
        detail = f"{column.spelt(present.min())} to {column.spelt(present.max())}"
    else:
        counts = np.bincount(present.astype(int))
        commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        detail = dg.listing((repr(column.levels[code][:20]) for code in commonest), 3)
    if missing := 1 - len(present) / len(column.rows):
        detail += f"; {100 * missing:.3g}% missing"
    return kind, detail
