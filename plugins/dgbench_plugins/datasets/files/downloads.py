"""Downloading a dataset's source files, or taking them from the user, and checking them."""

import hashlib
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import dgbench as dg

_PAGE_STARTS = (b"<!doctype html", b"<html", b"<head", b"<body", b"<?xml", b"<!--", b"<script")


class Source(NamedTuple):
    name: str
    url: str
    #: "md5:..." or "sha256:...". None if no checksum is known.
    checksum: str | None = None
    #: The address to open in a browser, if it differs from `url`.
    page: str | None = None

    @property
    def manual_steps(self) -> str:
        return (
            f"Save {self.page or self.url} with a browser, as {self.name}, or get a copy "
            "elsewhere. Then run `dgbench data prepare DATASET --from FILE`"
        )


def on_drive(name: str, drive_id: str, checksum: str) -> Source:
    """A file on Google Drive. `confirm=t` skips Drive's question about virus scanning."""
    url = f"https://drive.usercontent.google.com/download?id={drive_id}&export=download&confirm=t"
    return Source(name, url, checksum, f"https://drive.google.com/uc?id={drive_id}")


def download(source: Source, folder: Path, verify: bool = True) -> Path:
    """Downloads the file into `folder`, unless it is already there. A failure leaves no file."""
    import pooch  # slow to import, and rarely needed

    def downloader(url: str, file: str, _: object) -> None:
        dg.check_may_download(source.name)
        transfer(url, file)
        if _is_web_page(Path(file)):
            raise ValueError("the server sent a web page, so the link may be dead or busy")

    checksum = source.checksum if verify else None
    try:
        return Path(pooch.retrieve(source.url, checksum, source.name, folder, None, downloader))
    except (OSError, ValueError) as error:
        cause = str(error).partition(" Deleted download")[0].rstrip(".")
        raise dg.InputError(
            f"{source.name} is not in {folder}, and downloading it failed ({cause}). "
            f"{source.manual_steps}"
        ) from error


def transfer(url: str, file: str) -> None:
    """The only function here that uses the network."""
    import pooch

    pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=2**20)(url, file, None)


def match_sources(
    given: Sequence[Path], sources: Sequence[Source], verify: bool
) -> dict[Source, Path]:
    """Matches each of the user's files to a source, by its name or else by its checksum."""
    assigned: dict[Source, Path] = {}
    for file in given:
        named = [s for s in sources if s.name.casefold() == file.name.casefold()]
        source = next(iter(sources if len(sources) == 1 else named), None)
        if _is_web_page(file):
            steps = f". {source.manual_steps}" if source else ""
            raise dg.InputError(f"{file} is a web page, and not the dataset's file{steps}")
        if source and verify:
            _check(file, source)
        source = source or _by_checksum(file, sources)
        if source in assigned:
            raise dg.InputError(f"{assigned[source]} and {file} were both given as {source.name}")
        assigned[source] = file
    return assigned


def copy_file(file: Path, destination: Path) -> None:
    """Copies a checked file into the data directory. A failure leaves no partial copy."""
    partial = destination.with_name(f".{destination.name}.{os.getpid()}")
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        try:
            shutil.copyfile(file, partial)
            partial.replace(destination)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise dg.InputError(f"{destination} cannot be written ({error.strerror})") from error


def _check(file: Path, source: Source) -> None:
    if not source.checksum:
        return
    found = _checksum(file, source.checksum.partition(":")[0])
    if found != source.checksum:
        raise dg.InputError(
            f"{file} has the checksum {found}, but {source.name} has {source.checksum}. It is "
            "cut short, or is another file. If it was repacked on purpose, add --unchecked"
        )


def _by_checksum(file: Path, sources: Sequence[Source]) -> Source:
    known = {source.checksum: source for source in sources if source.checksum}
    for algorithm in sorted({checksum.partition(":")[0] for checksum in known}):
        if source := known.get(_checksum(file, algorithm)):
            return source
    names = dg.listing(source.name for source in sources)
    raise dg.InputError(f"{file} is not recognised. Rename it to the right one of: {names}")


def _checksum(file: Path, algorithm: str) -> str:
    with file.open("rb") as stream:
        return f"{algorithm}:{hashlib.file_digest(stream, algorithm).hexdigest()}"


def _is_web_page(file: Path) -> bool:
    with file.open("rb") as stream:
        start = stream.read(1000)
    return start.removeprefix(b"\xef\xbb\xbf").lstrip().lower().startswith(_PAGE_STARTS)
