"""The base class of public tables, each of which is the kind `table` with fixed options."""

import csv
import hashlib
import inspect
import sys
import tempfile
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import dgbench as dg
from dgbench_plugins.datasets.files import downloads
from dgbench_plugins.datasets.files.downloads import Source
from dgbench_plugins.datasets.files.prepared_dataset import not_prepared
from dgbench_plugins.datasets.own.table import Table
from dgbench_plugins.datasets.tables.copies import Copy, Row

if TYPE_CHECKING:
    from torch import Tensor


def at_uci(number: int, name: str) -> Source:
    """Has no checksum, because the rows are checked in its place, whatever copy they come from."""
    return Source(f"{name}.zip", f"https://archive.ics.uci.edu/static/public/{number}/{name}.zip")


class PublicTable(dg.Dataset):
    version = Table.version

    #: In the data directory. `data prepare` writes the same bytes there from every sound copy.
    file: ClassVar[str]
    source: ClassVar[Source]
    header: ClassVar[Sequence[str]]
    #: The usual number of rows, and the SHA-256 of `file` as sound copies give it.
    rows: ClassVar[int]
    checksums: ClassVar[Sequence[str]]
    #: For the kind `table`.
    table_options: ClassVar[Mapping[str, Any]]
    #: The attributes of a dataset in which it differs from a user's table.
    own: ClassVar[Mapping[str, Any]] = {}

    @abstractmethod
    def read(self, copy: Copy) -> Iterable[Row]:
        """The rows of `file`."""

    def fetch(self, given: Sequence[Path], verify: bool) -> None:
        file = self.data_dir / self.file
        if file.is_file():
            if given:
                warning = f"Warning: --from is not used, since {file} exists. Remove it first."
                print(warning, file=sys.stderr)
            return
        for each in given:
            downloads.match_sources([each], [self.source], verify)
        with tempfile.TemporaryDirectory() as folder:
            made = Path(folder, "rows.csv")
            files = given or [downloads.download(self.source, Path(folder))]
            rows = list(self.read(Copy(files, Path(folder, "unpacked"))))
            with made.open("w", encoding="utf-8", newline="") as stream:
                csv.writer(stream, lineterminator="\n").writerows([self.header, *rows])
            if verify and not self._is_usual(made):
                how = f"it has {len(rows):,} rows, and not {self.rows:,}"
                raise dg.InputError(
                    f"this copy is not the usual one: "
                    f"{how if len(rows) != self.rows else 'some of its values differ'}. Get "
                    f"{self.source.url}, or add --unchecked to use it anyway"
                )
            self._open(made)
            downloads.copy_file(made, file)

    def prepare(self) -> None:
        file = self.data_dir / self.file
        if not file.is_file():
            raise not_prepared(self, f"there is no {file}")
        self._table = self._open(file)
        settled = inspect.get_annotations(dg.Dataset).keys() - {"plugin_kind", "version", "Options"}
        vars(self).update({name: getattr(self._table, name) for name in settled}, **self.own)
        self.exported_model_reads = file
        if not self._is_usual(file):
            note = "This copy is NOT THE USUAL ONE: its rows differ from the published ones."
            self.table_notes = [*self.table_notes, note]

    def _open(self, file: Path) -> Table:
        options = {**self.table_options, "path": str(file), "delimiter": ",", "decimal": "."}
        table = Table(Table.Options.parse(options), self.data_dir)
        table.prepare()
        return table

    def _is_usual(self, file: Path) -> bool:
        return hashlib.sha256(file.read_bytes()).hexdigest() in self.checksums

    def examples(self, domain: str, trial: int) -> dg.Examples:
        return self._table.examples(domain, trial)

    def in_time_order(self) -> Sequence[str]:
        return self._table.in_time_order()

    def findings(self) -> Sequence[dg.Finding]:
        """Without their advice, which is about options that only a user's table has."""
        return [each._replace(private="") for each in self._table.findings()]

    def described_columns(self) -> Sequence[dg.Column]:
        return self._table.described_columns()

    def fingerprint(self, trial: int) -> str:
        return self._table.fingerprint(trial)

    def fit_preprocessing(self, x: "Tensor") -> dg.Preprocessing:
        return self._table.fit_preprocessing(x)

    def recipe(self, fitted: dg.Preprocessing | None) -> dict[str, Any]:
        return self._table.recipe(fitted)

    @classmethod
    def rebuild(cls, recipe: Mapping[str, Any]) -> dg.Preprocessing | None:
        return Table.rebuild(recipe)

    @classmethod
    def read_inputs(
        cls, source: Any, recipe: Mapping[str, Any], settings: Mapping[str, Any]
    ) -> dg.NewInputs:
        return Table.read_inputs(source, recipe, settings)
