"""Reads a small table whole, as text. `--reported` reads its files with this."""

import re
from pathlib import Path

import dgbench as dg
from dgbench_plugins.datasets.own.table_files import FileOptions, open_cells
from dgbench_plugins.datasets.own.words import as_seen

#: The end of a message that offers an option of a dataset, which this reader's users cannot set.
_OFFER = re.compile(
    r"(?:, or set `| If (another character|it has no header|quotes are)|; name one as `).*"
)


def read_lines(
    path: Path, required: str, most_lines: int, most_columns: int
) -> tuple[list[str], list[tuple[str, list[str]]]]:
    """Returns the header, and each line's cells with its place in the file, such as "line 3"."""
    lines = []
    try:
        cells = open_cells(path, FileOptions(), [required])
        for chunk in cells.chunks(range(len(cells.header))):
            columns = [column.to_pylist() for column in chunk.columns]
            for number, *row in zip(chunk.lines, *columns, strict=True):
                texts = ["" if cell is None else as_seen(str(cell)) for cell in row]
                lines.append((f"{cells.line} {number}", texts))
            if len(lines) > most_lines or len(columns) > most_columns:
                raise dg.InputError(
                    f"it can have at most {most_lines:,} lines and {most_columns:,} columns"
                )
    except dg.InputError as error:
        error.problem = _OFFER.sub("", error.problem)
        raise
    if cells.short_lines:  # a cell that was left out moves later figures to other columns
        raise dg.InputError(f"{cells.line} {cells.short_lines[0]} has fewer cells than the header")
    return list(cells.header), lines
