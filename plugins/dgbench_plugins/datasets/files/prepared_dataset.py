"""A dataset that is a folder, which only `dgbench data prepare` makes."""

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
    #: In the data directory. For one of DomainBed's datasets, it has the name that it has there.
    folder: ClassVar[str]
    sources: ClassVar[Sequence[Source]]
    #: A file or folder at the top of the dataset, by which that is found in an archive.
    landmark: ClassVar[str]

    @abstractmethod
    def read(self, root: Path) -> Mapping[str, dg.Examples]:
        """Each domain's examples, or an InputError that says what the folder lacks."""

    def build(self, files: Mapping[str, Path], scratch: Path) -> Path:
        """Makes the dataset below `scratch` from the sources' files, and says where."""
        for file in files.values():
            archives.unpack(file, scratch)
        return archives.folder_with(self.landmark, scratch)

    def prepare(self) -> None:
        root = self.data_dir / self.folder
        if not _has_content(root):
            raise dg.InputError(
                f"there is nothing in {root}. Point --data-dir at a copy, or run: dgbench data "
                f"prepare {type(self).__name__} --data-dir {shlex.quote(str(self.data_dir))}"
            )
        try:
            self._examples = self.read(root)
        except dg.InputError as error:
            raise dg.InputError(
                f"{root}: {error}. Restore that, or move the folder away and run `dgbench data "
                "prepare`"
            ) from error

    def examples(self, domain: str, trial: int) -> dg.Examples:
        return self._examples[domain]

    def fetch(self, given: Sequence[Path], verify: bool) -> None:
        from filelock import FileLock

        root = self.data_dir / self.folder
        if _has_content(root):
            if given:
                _tell(f"Warning: --from is not used, since {root} exists. Remove it to start anew.")
            return
        at_hand = downloads.assign(given, self.sources, verify)
        try:
            self.data_dir.mkdir(parents=True, exist_ok=True)
            with FileLock(self.data_dir / f".{self.folder}.lock"):
                if not _has_content(root):  # another process may have held the lock to make it
                    self._make(root, at_hand, verify)
        except OSError as error:
            raise dg.InputError(f"{root} cannot be made ({error})") from error

    def _make(self, root: Path, at_hand: Mapping[Source, Path], verify: bool) -> None:
        """Finished downloads outlast a failure, since some take hours. Nothing else does."""
        work = root.with_name(f"{root.name}.partial")
        scratch = work / "unpacked"
        # What a killed process left: files half unpacked, and pooch's half downloaded.
        shutil.rmtree(scratch, ignore_errors=True)
        for leftover in work.glob("tmp*"):
            leftover.unlink()
        try:
            scratch.mkdir(parents=True)
            files = {s: at_hand.get(s) or downloads.download(s, work, verify) for s in self.sources}
            _tell(f"Unpacking {dg.listing(file.name for file in files.values())}.")
            made = self.build({source.name: file for source, file in files.items()}, scratch)
            try:
                self.read(made)
            except dg.InputError as error:
                raise dg.InputError(f"what was unpacked is not all of it: {error}") from error
            made.rename(root)
            for source in files.keys() - at_hand.keys():
                files[source].unlink()
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            with suppress(OSError):
                work.rmdir()


def _has_content(folder: Path) -> bool:
    """DomainBed leaves an empty folder when its download fails."""
    return folder.is_dir() and any(folder.iterdir())


def _tell(message: str) -> None:
    print(message, file=sys.stderr)
