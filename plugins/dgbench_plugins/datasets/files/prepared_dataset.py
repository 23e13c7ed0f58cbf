"""The base class of datasets that are read from a folder made by `dgbench data prepare`."""

import shlex
import shutil
import sys
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import dgbench as dg
from dgbench_plugins.datasets.files import archives, downloads
from dgbench_plugins.datasets.files.downloads import Source


class Prepared(dg.Dataset):
    #: The folder's name in the data directory. DomainBed's datasets keep DomainBed's names.
    folder: ClassVar[str]
    sources: ClassVar[Sequence[Source]]
    #: A file or folder at the dataset's top level. It is used to find the dataset in an archive.
    top_level_entry: ClassVar[str]

    @abstractmethod
    def read(self, root: Path) -> Mapping[str, dg.Examples]:
        """Returns each domain's examples. Raises InputError if something is missing."""

    def build(self, files: Mapping[str, Path], scratch: Path) -> Path:
        """Builds the dataset from its source files, inside `scratch`. Returns its folder."""
        for file in files.values():
            archives.unpack(file, scratch)
        return archives.folder_with(self.top_level_entry, scratch)

    def prepare(self) -> None:
        root = self.data_dir / self.folder
        if not _has_content(root):
            raise not_prepared(self, f"there is nothing in {root}")
        try:
            self._examples = self.read(root)
        except dg.InputError as error:
            raise dg.InputError(
                f"{root}: {error}. Repair the folder, or move it away and run "
                f"`dgbench data prepare {type(self).__name__}`"
            ) from error

    def examples(self, domain: str, trial: int) -> dg.Examples:
        return self._examples[domain]

    def fetch(self, given: Sequence[Path], verify: bool) -> None:
        from filelock import FileLock

        root = self.data_dir / self.folder
        if _has_content(root):
            if given:
                _print_status(f"Warning: --from is not used, since {root} exists. Remove it first.")
            return
        user_files = downloads.match_sources(given, self.sources, verify)
        try:
            self.data_dir.mkdir(parents=True, exist_ok=True)
            with FileLock(self.data_dir / f".{self.folder}.lock"):
                if not _has_content(root):  # another process may have just made it
                    self._make(root, user_files, verify)
        except OSError as error:
            raise dg.InputError(f"{root} cannot be made ({error})") from error

    def _make(self, root: Path, user_files: Mapping[Source, Path], verify: bool) -> None:
        """After a failure, only finished downloads are kept, because some take hours."""
        work = root.with_name(f"{root.name}.partial")
        scratch = work / "unpacked"
        # Remove unfinished files that a killed process may have left.
        shutil.rmtree(scratch, ignore_errors=True)
        for leftover in work.glob("tmp*"):
            leftover.unlink()
        try:
            scratch.mkdir(parents=True)
            files = {
                s: user_files.get(s) or downloads.download(s, work, verify) for s in self.sources
            }
            _print_status(f"Unpacking {dg.listing(file.name for file in files.values())}.")
            made = self.build({source.name: file for source, file in files.items()}, scratch)
            try:
                self.read(made)
            except dg.InputError as error:
                raise dg.InputError(f"the unpacked dataset is incomplete: {error}") from error
            made.rename(root)
            for source in files.keys() - user_files.keys():
                files[source].unlink()
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            with suppress(OSError):
                work.rmdir()


def not_prepared(dataset: dg.Dataset, problem: str) -> dg.InputError:
    return dg.InputError(
        f"{problem}. Choose a data directory that has a copy, or run: dgbench data prepare "
        f"{type(dataset).__name__} --data-dir {shlex.quote(str(dataset.data_dir))}"
    )


def _has_content(folder: Path) -> bool:
    """DomainBed leaves an empty folder when its download fails."""
    return folder.is_dir() and any(folder.iterdir())


def _print_status(message: str) -> None:
    print(message, file=sys.stderr)
