"""A lease is a file that shows that a process is alive, until the process ends in any way.

The holder keeps a lock on the file and touches it regularly. On the holder's machine, the kernel
releases the lock when the holder dies, so nothing depends on process ids, which get reused. The
lease also expires, which covers other machines, and a process that is frozen but not dead.
"""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self

from dgbench.files import GONE

HEARTBEAT_SECONDS = 15.0
EXPIRY_SECONDS = 300.0
_CLOCK_KEPT_SECONDS = 60.0

#: For each file system: our monotonic time when we read its clock, and the time that it showed.
_clock_readings: dict[int, tuple[float, float]] = {}


@dataclass(frozen=True)
class Holder:
    host: str
    pid: int
    #: The folder of its launch, relative to the store.
    launch: str = ""
    worker: str = ""
    #: The SLURM job that it runs in, such as 18_3.
    job: str = ""

    @classmethod
    def this_process(cls, launch: str = "", worker: str = "", job: str = "") -> Self:
        return cls(socket.gethostname(), os.getpid(), launch, worker, job)


class Lease:
    """A held lease. Create it under a hidden name and rename it, so it is never seen unlocked."""

    def __init__(self, path: Path, holder: Holder | None = None) -> None:
        self._file = path.open("xb", buffering=0)
        try:
            locked = _try_lock(self._file.fileno(), exclusive=True)
            content = asdict(holder or Holder.this_process()) | {"locked": locked}
            self._file.write(json.dumps(content).encode())
            os.fsync(self._file.fileno())  # on NFS, other machines see the content only after this
        except OSError:
            self._file.close()
            raise
        self._released = threading.Event()
        self._heartbeat = threading.Thread(target=self._beat, daemon=True)
        self._heartbeat.start()

    def release(self) -> None:
        if self._released.is_set():
            return
        self._released.set()
        self._heartbeat.join()
        with suppress(OSError), self._file:
            self._file.truncate(0)  # an empty file has no holder, on any machine or in any copy

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(self._file.fileno())  # with no time given, NFS uses the server's clock


def live_holder(path: Path) -> Holder | None:
    try:
        with path.open("rb") as file:
            saved = json.load(file)
            holder, status = _holder(saved), os.fstat(file.fileno())
            can_see_death = saved["locked"] and holder.host == socket.gethostname()
            if can_see_death and _try_lock(file.fileno(), exclusive=False):
                return None
    except (ValueError, KeyError, TypeError):
        return None
    except OSError as error:
        if error.errno not in GONE:
            raise
        return None
    age = _file_system_time(path.parent, status.st_dev) - status.st_mtime
    return holder if age <= EXPIRY_SECONDS else None


def last_holder(path: Path) -> Holder | None:
    """The process that holds the lease or died holding it. None if the lease was released."""
    try:
        return _holder(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def expire(path: Path) -> None:
    """Expires a dead holder's lease. If the holder is alive, its next heartbeat undoes this."""
    with suppress(OSError):
        os.utime(path, (0, 0))


def _holder(saved: Any) -> Holder:
    return Holder(**{key.name: saved[key.name] for key in fields(Holder) if key.name in saved})


def _file_system_time(folder: Path, device: int) -> float:
    """The current time on the file system's clock, which dates leases and may differ from ours."""
    now = time.monotonic()
    if device not in _clock_readings or now - _clock_readings[device][0] > _CLOCK_KEPT_SECONDS:
        try:
            os.utime(folder)
            _clock_readings[device] = now, folder.stat().st_mtime
        except OSError:  # a process that cannot write here cannot take a claim either
            return time.time()
    read_at, reading = _clock_readings[device]
    return reading + now - read_at


def _try_lock(descriptor: int, exclusive: bool) -> bool:
    """False if another process holds the lock, or if this file system has no locks."""
    import fcntl  # not on Windows, where a copied store can still be read

    try:
        fcntl.flock(descriptor, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
