"""Finding and reading WISDM's data: either the raw file or windows.npz."""

import hashlib
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

import dgbench as dg
from dgbench_plugins.datasets.files import archives, downloads
from dgbench_plugins.datasets.sensors import wisdm_records
from dgbench_plugins.datasets.sensors.wisdm_records import ACTIVITIES as ACTIVITIES

Source: TypeAlias = Literal["raw", "windows"]

RAW_FILE = "WISDM_ar_v1.1_raw.txt"
WINDOWS_FILE = "windows.npz"
ARCHIVE = "WISDM_ar_latest.tar.gz"
ARCHIVE_URL = f"https://www.cis.fordham.edu/wisdm/includes/datasets/latest/{ARCHIVE}"
ARCHIVE_SHA256 = "e573791269aab4a629721cf04b6031b7cbf8e14261cd2bc86e65887a2bc592d7"
RAW_SHA256 = "9aba4b1eaece56ab6d9187b16fc010c176e464750a4ec44c9d833514ecc1fa2e"
#: The real raw file has about 50 MB.
MAX_BYTES = 500 * 10**6


class Signal(NamedTuple):
    """Frames of one activity, in order. A window may start at any frame."""

    activity: int
    #: Shape (3, frames).
    frames: NDArray[np.float32]


@dataclass(frozen=True)
class Recordings:
    by_user: dict[int, list[Signal]]
    #: Each axis's minimum and maximum.
    bounds: tuple[NDArray[np.float32], NDArray[np.float32]]
    fingerprint: str
    notes: Sequence[str]
    #: The window length, if the file is already cut into windows.
    stored_window: int | None


def copy_user_files(given: Sequence[Path], folder: Path, verify: bool) -> None:
    """Accepts the archive, the raw file, or windows.npz. The last has no known checksum."""
    for file in given:
        source, _ = locate(folder, None, file)
        read(source, file)
        raw = _archive() if _is_archive(file) else _raw_file()
        if source == "raw":
            downloads.match_sources([file], [raw], verify)
        downloads.copy_file(file, folder / (raw.name if source == "raw" else WINDOWS_FILE))


def locate(
    folder: Path, source: Source | None, path: Path | None, verify: bool = True
) -> tuple[Source, Path]:
    if path:
        if not path.is_file():
            raise dg.InputError(f"path: {path} is not a file")
        return source or ("windows" if path.suffix.casefold() == ".npz" else "raw"), path
    raw = [folder / RAW_FILE, folder / "WISDM_ar_v1.1" / RAW_FILE, folder / ARCHIVE]
    if source != "windows" and (found := next(filter(Path.is_file, raw), None)):
        return "raw", found
    if source != "raw" and (folder / WINDOWS_FILE).is_file():
        return "windows", folder / WINDOWS_FILE
    if source == "windows":
        raise dg.InputError(
            f"there is no {folder / WINDOWS_FILE}, and it cannot be downloaded. Choose a data "
            'directory that has wisdm/windows.npz, or set the option source to "raw"'
        )
    return "raw", downloads.download(_archive(), folder, verify)


def read(source: Source, file: Path) -> Recordings:
    try:
        if (size := file.stat().st_size) > MAX_BYTES:
            raise dg.InputError(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}")
        return _read_raw(file) if source == "raw" else _read_windows(file)
    except dg.InputError as error:
        if str(error).startswith(str(file)):
            raise
        raise dg.InputError(f"{file}: {error}") from error
    except OSError as error:
        raise dg.InputError(f"{file}: {error.strerror or error}") from error


def _archive() -> downloads.Source:
    return downloads.Source(ARCHIVE, ARCHIVE_URL, f"sha256:{ARCHIVE_SHA256}")


def _raw_file() -> downloads.Source:
    return downloads.Source(RAW_FILE, ARCHIVE_URL, f"sha256:{RAW_SHA256}")


def _read_raw(file: Path) -> Recordings:
    text = _raw_text(file)
    # The published file is complete, even if its last record has no semicolon.
    is_published = hashlib.sha256(text.encode()).hexdigest() == RAW_SHA256
    records = wisdm_records.parse(text + "\n" if is_published else text)
    signals = [
        (user, Signal(activity, np.array(values, dtype=np.float32).reshape(-1, 3).T))
        for (user, activity), values in sorted(records.values.items())
    ]
    return _recordings(signals, [records.summary()], None)


def _is_archive(file: Path) -> bool:
    return file.suffix.casefold() in (".gz", ".tgz", ".tar", ".zip")


def _raw_text(file: Path) -> str:
    content = _unpack_raw_file(file) if _is_archive(file) else file.read_bytes()
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise dg.InputError(f"it is not UTF-8 text, so it is not {RAW_FILE}") from error


def _unpack_raw_file(archive: Path) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        archives.unpack(archive, Path(folder), lambda path: path.name == RAW_FILE, MAX_BYTES)
        return (archives.folder_with(RAW_FILE, Path(folder)) / RAW_FILE).read_bytes()


def _read_windows(file: Path) -> Recordings:
    try:
        with np.load(file, allow_pickle=False) as arrays:
            x, y, users, names = (arrays[name] for name in ("x", "y", "user", "class_names"))
    except (ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile, zlib.error) as error:
        raise dg.InputError(
            "it is cut short, or is not an .npz file with the arrays x, y, user and class_names"
        ) from error
    if x.ndim != 3 or x.shape[1] != 3 or not x.size or not y.shape == users.shape == x.shape[:1]:
        raise dg.InputError(
            f"x should be windows × 3 × frames, with one y and one user per window "
            f"(x has shape {x.shape})"
        )
    activities = [str(name).capitalize() for name in names.ravel()]
    if sorted(activities) != list(ACTIVITIES) or not np.isin(y, range(len(ACTIVITIES))).all():
        raise dg.InputError(f"y should index class_names, which are {', '.join(ACTIVITIES)}")
    if users.dtype.kind not in "iu" or x.dtype.kind not in "fiu" or not np.isfinite(x).all():
        raise dg.InputError("user should hold whole numbers, and x finite numbers")
    signals = [
        (int(user) + 1, Signal(ACTIVITIES.index(activities[int(label)]), frames))
        for frames, label, user in zip(x.astype(np.float32), y, users, strict=True)
    ]
    note = "These windows were standardised per user, targets included, which lessens the shift."
    return _recordings(signals, [note], x.shape[2])


def _recordings(
    signals: Sequence[tuple[int, Signal]], notes: Sequence[str], stored_window: int | None
) -> Recordings:
    by_user: dict[int, list[Signal]] = defaultdict(list)
    content = hashlib.sha256()
    for user, signal in signals:
        by_user[user].append(signal)
        content.update(f"{user} {signal.activity} {signal.frames.shape}".encode())
        content.update(signal.frames.tobytes())
    frames = np.concatenate([signal.frames for _, signal in signals], axis=1)
    bounds = frames.min(axis=1), frames.max(axis=1)
    return Recordings(
        dict(sorted(by_user.items())), bounds, content.hexdigest(), notes, stored_window
    )
