"""Unpacking zip and tar files that nobody has vouched for."""

import gzip
import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import dgbench as dg

#: Places365 has 1.8 million files, and FMoW takes 54 GB.
MAX_MEMBERS = 3_000_000
MAX_BYTES = 200 * 10**9
#: How many times its own size an archive may unpack to, beyond the first `_ALWAYS_ALLOWED` bytes.
MAX_EXPANSION = 100

_ALWAYS_ALLOWED = 10**8
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError, zlib.error)


class _Member(NamedTuple):
    name: str
    size: int
    is_folder: bool
    is_file: bool
    open: Callable[[], Any]


def unpack(
    archive: Path, folder: Path, wanted: Callable[[PurePosixPath], bool] = lambda _: True
) -> None:
    """Writes plain files alone, with this user's permissions, and nothing outside `folder`."""
    try:
        _unpack(archive, folder, wanted)
    except dg.InputError as error:
        raise dg.InputError(f"{archive} is refused: {error}") from error
    except (*_DAMAGE, EOFError, RuntimeError) as error:  # the last is for a zip with a password
        cause = str(error).partition(":\n")[0]
        raise dg.InputError(
            f"{archive} is cut short, damaged, or not a zip or tar archive ({cause}); "
            "remove it and get it again"
        ) from error


def folder_with(name: str, top: Path, depth: int = 3) -> Path:
    """The folder that holds `name`, whatever folders an archive has wrapped it in."""
    for level in range(depth + 1):
        found = sorted(top.glob("*/" * level + name))
        if len(found) > 1:
            places = dg.listing(str(each.relative_to(top)) for each in found)
            raise dg.InputError(f"the archive holds more than one {name}: {places}")
        if found:
            return found[0].parent
    there = dg.listing(sorted(each.name for each in top.glob("*")), 10) or "nothing of use"
    raise dg.InputError(f"the archive holds no {name}, so it is another dataset's. It has {there}")


def _unpack(archive: Path, folder: Path, wanted: Callable[[PurePosixPath], bool]) -> None:
    most = min(MAX_BYTES, _ALWAYS_ALLOWED + MAX_EXPANSION * archive.stat().st_size)
    with archive.open("rb") as stream:  # `is_zipfile` is also true of a tar that ends with a zip
        is_zip = stream.read(2) == b"PK"
    total = 0
    with closing(_of_zip(archive) if is_zip else _of_tar(archive)) as members:
        for number, member in enumerate(members, 1):
            path, total = PurePosixPath(member.name.replace("\\", "/")), total + member.size
            if number > MAX_MEMBERS:
                raise dg.InputError(f"it has more than {MAX_MEMBERS:,} entries")
            if total > most:
                raise dg.InputError(f"it unpacks to more than {most:,} bytes")
            if path.is_absolute() or ".." in path.parts:
                raise dg.InputError(f"{member.name!r} would be written outside its folder")
            if not (member.is_file or member.is_folder):
                raise dg.InputError(f"{member.name!r} is a link or a device, and not a file")
            if member.is_file and all(map(dg.is_visible, path.parts)) and wanted(path):
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                with member.open() as content, (folder / path).open("wb") as file:
                    shutil.copyfileobj(content, file)


def _of_zip(archive: Path) -> Generator[_Member, None, None]:
    with zipfile.ZipFile(archive) as zipped:
        for info in zipped.infolist():
            is_folder = info.filename.endswith(("/", "\\"))
            is_file = not is_folder and not stat.S_ISLNK(info.external_attr >> 16)
            opener = partial(zipped.open, info)
            yield _Member(info.filename, info.file_size, is_folder, is_file, opener)


def _of_tar(archive: Path) -> Generator[_Member, None, None]:
    with tarfile.open(archive) as tar:
        while info := tar.next():
            opener = partial(tar.extractfile, info)
            yield _Member(info.name, info.size, info.isdir(), info.isfile(), opener)
            tar.members.clear()  # type: ignore[attr-defined]  # or it keeps millions
        # tarfile takes a bad header for the end, and stops short of gzip's own checksum.
        padding = tar.fileobj.read(_ALWAYS_ALLOWED)
        if not padding or padding.strip(b"\0"):
            raise EOFError("it does not end as a tar archive does")
