"""The CSV files that list a dataset's images."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

import dgbench as dg


def read(file: Path, columns: Mapping[str, Sequence[str] | None]) -> pd.DataFrame:
    """Reads columns as text. `columns` maps each name to its allowed values, or None for any."""
    try:
        table = pd.read_csv(file, usecols=list(columns), dtype=str, keep_default_na=False)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise dg.InputError(f"{file.name} cannot be read ({cause})") from error
    for column, allowed in columns.items():
        if allowed and (unexpected := sorted(set(table[column]) - set(allowed))):
            raise dg.InputError(
                f"{file.name} has {unexpected[0]!r} in its column {column}, which should hold "
                f"{dg.listing(allowed)}"
            )
    return table


def by_domain(table: pd.DataFrame, domains: Sequence[str]) -> dict[str, pd.DataFrame]:
    """Splits the rows by their value in the column `domain`."""
    rows = {domain: table[table["domain"] == domain] for domain in domains}
    if empty := [domain for domain in domains if rows[domain].empty]:
        raise dg.InputError(f"its metadata lists no image of the domain {empty[0]}")
    return rows
