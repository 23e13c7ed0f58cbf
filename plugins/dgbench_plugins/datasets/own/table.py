"""The kind `table`."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from numpy.typing import NDArray

import dgbench as dg
from dgbench_plugins.datasets.own import columns as reading
from dgbench_plugins.datasets.own.new_rows import image_paths
from dgbench_plugins.datasets.own.table_files import Cells, arrow_table, open_cells
from dgbench_plugins.datasets.own.table_inputs import TableInputs
from dgbench_plugins.datasets.own.table_options import TableOptions
from dgbench_plugins.datasets.own.words import Words, gaps, key, match, tidy

_ROLES = ("label", "domain", "group", "subgroup", "image")
# What pandas calls an index that it saved.
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")


class Table(TableInputs):
    """Your own CSV, Excel or Parquet file, or DataFrame, with a row for each example.

    `label` and `domain` name two of its columns. The others are the inputs, or else `image` names
    one of image paths. Each run standardises numbers, fills in and flags missing ones, and gives
    common categories a flag each, all by its own training rows.
    """

    Options = TableOptions

    @classmethod
    def save_data(cls, data: Any, options: Mapping[str, Any], folder: Path) -> Path:
        table = arrow_table(data)
        # A file's image paths are relative to that file, and these are relative to the caller.
        image = [key(str(value)) for name, value in options.items() if name.casefold() == "image"]
        for position in [i for i, name in enumerate(table.column_names) if key(name) in image]:
            files = Words.of(table[position].cast(pa.string()).fill_null("").to_pylist())
            paths = [str(Path(path).absolute()) for path in image_paths(files, data)]
            table = table.set_column(position, table.column_names[position], pa.array(paths))
        pyarrow.parquet.write_table(table, folder / "data.parquet")
        return folder / "data.parquet"

    def read(self) -> None:
        options = self.options
        typed = {role: name for role in _ROLES if (name := getattr(options, role)) is not None}
        cells = open_cells(options.path, options, [options.label, options.domain])
        roles = {role: _position(name, cells) for role, name in typed.items()}
        if roles["label"] in (roles["domain"], roles.get("image")):
            raise dg.InputError(f"{options.label} is the label, and can be nothing else")
        inputs = [] if options.image else self._input_positions(cells, roles)
        texts = {_position(name, cells) for name in options.text}
        declared = {_position(name, cells) for name in options.categorical} | texts
        columns = reading.read_columns(cells, options, inputs, {*roles.values(), *declared})
        named = {
            role: self._speller.tidied(columns.words[position], cells.header[position], role)
            for role, position in roles.items()
            if role != "image"
        }
        kept = self._labelled_rows(named, cells, columns.lines)
        named = {role: words.take(kept) for role, words in named.items()}
        _refuse_measurement(named["label"])
        columns.keep(kept[self.arrange(**named)], set(inputs) - declared)
        if cells.short_lines:
            text = (
                f"Rows that end early: {len(cells.short_lines):,}, from {cells.line} "
                f"{cells.short_lines[0]}. Their last cells are taken as missing."
            )
            self._found.append(dg.Finding("short-rows", text, serious=True))
        if options.image:
            paths = image_paths(columns.words[roles["image"]], options.path)
            self.x = dg.Images(paths, options.size, options.augment, bits=options.bits)
        else:
            self._set_inputs(cells, columns, inputs, declared, texts)
            self.row_numbers = columns.lines

    def _input_positions(self, cells: Cells, roles: Mapping[str, int]) -> list[int]:
        """In the order of their names, so that the file's own order changes nothing."""
        header, options = cells.header, self.options
        dropped = {key(match(name, list(dict.fromkeys(header)), "column")) for name in options.drop}
        if options.columns:
            chosen = {_position(name, cells) for name in options.columns}
            if roles["label"] in chosen:
                raise dg.InputError(f"{options.label} is the label, so it cannot be in `columns`")
        else:
            chosen = {i for i, name in enumerate(header) if not _UNNAMED.fullmatch(name)}
            chosen -= set(roles.values())
            self._found += _unnamed_columns(cells)
        self._found += _dropped_by_likeness([header[i] for i in sorted(chosen)], options.drop)
        chosen = {i for i in chosen if key(header[i]) not in dropped}
        for name, times in Counter(key(header[i]) for i in chosen).most_common(1):
            if times > 1:
                raise dg.InputError(f"{times} columns are called {name!r}; rename or `drop` them")
        return sorted(chosen, key=lambda i: key(header[i]))

    def _labelled_rows(
        self, named: Mapping[str, Words], cells: Cells, lines: NDArray[Any]
    ) -> NDArray[Any]:
        policy = self.options.unlabelled
        marks = {""} if policy == "keep" else gaps(self.options.missing)
        # A row with neither is a footnote, a total or a row of units.
        is_kept = ~(named["label"].is_among([""]) & named["domain"].is_among([""]))
        for role in ("label", "domain"):
            words = named[role]
            lacking = is_kept & words.is_among(
                name
                for name in words.levels
                if name.lower() in (marks if role == "label" else {""})
            )
            if lacking.any() and policy != "drop":
                value = words.levels[words.codes[lacking.argmax()]]
                raise dg.InputError(
                    f"the {role} is {repr(value) if value else 'empty'} on {cells.line} "
                    f"{lines[lacking.argmax()]}, and lacking in {dg.count(lacking.sum(), 'row')}. "
                    'To leave such rows out, set unlabelled = "drop"'
                    + ('; if that is a class, set it to "keep"' if value else "")
                )
            is_kept &= ~lacking
        if group := named.get("group"):
            for row in np.flatnonzero(
                group.with_gaps_empty(self.options.missing).is_among([""]) & is_kept
            )[:1]:
                raise dg.InputError(f"the group is lacking on {cells.line} {lines[row]}")
        if left_out := int((~is_kept).sum()):
            self.table_notes = [
                f"Left out, for lack of a label or domain: {dg.count(left_out, 'row')}."
            ]
        return np.flatnonzero(is_kept)


def _position(typed: str, cells: Cells) -> int:
    found = [i for i, name in enumerate(cells.header) if key(name) == key(typed)]
    if not found:
        raise dg.InputError(dg.unknown(typed, cells.header, "column"))
    if len(found) > 1:
        raise dg.InputError(f"{len(found)} columns are called {typed!r}; rename the others")
    return found[0]


def _unnamed_columns(cells: Cells) -> Iterator[dg.Finding]:
    """Judges by the first rows. Those before the first named column are taken for an index."""
    rest = itertools.dropwhile(lambda each: _UNNAMED.fullmatch(each[1]), enumerate(cells.header))
    positions = [i for i, name in rest if not name and i not in cells.nested]
    for chunk in itertools.islice(cells.chunks(positions), 1 if positions else 0):
        if filled := [
            str(position + 1)
            for position, column in zip(positions, chunk.columns, strict=True)
            if any(str(cell).strip() for cell in column.drop_null().to_pylist())
        ]:
            text = f"Columns with values but no name are left out: number {dg.listing(filled)}."
            yield dg.Finding("unnamed-columns", text, serious=True)


def _dropped_by_likeness(inputs: Sequence[str], drop: Sequence[str]) -> Iterator[dg.Finding]:
    """`drop = ["x"]` drops a column X too."""
    typed = set(map(tidy, drop))
    meant = {key(name) for name in inputs if name in typed}
    if also := [repr(name) for name in inputs if key(name) in meant and name not in typed]:
        text = (
            f"`drop` also leaves out columns whose names are alike: {dg.listing(also)}. Rename "
            "them to keep them."
        )
        yield dg.Finding("dropped-columns", text, serious=True)


def _refuse_measurement(label: Words) -> None:
    if sum(bool(re.fullmatch(r"-?\d*[.,]\d+", name)) for name in label.levels) > 20:
        raise dg.InputError(
            f"the label looks like a measurement ({dg.listing(label.levels, 3)}), and not a class"
        )
