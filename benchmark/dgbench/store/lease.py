"""A file that says "this process is alive", and stops saying so however the process ends.

The holder keeps a lock on it and touches it regularly. On the holder's machine, the kernel drops
the lock at the moment of death, so nothing depends on process ids, which get reused. From other
machines, and for a process that is frozen rather than dead, the file expires.
"""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

HEARTBEAT_SECONDS = 15.0
EXPIRY_SECONDS = 300.0


@dataclass(frozen=True)
class Holder:
    host: str
    pid: int


class Lease:
    """Create it under a hidden name and then rename it, so that nobody sees it unlocked."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("xb", buffering=0)
        locked = _try_lock(self._file.fileno(), exclusive=True)
        holder = {"host": socket.gethostname(), "pid": os.getpid(), "locked": locked}
        self._file.write(json.dumps(holder).encode())
        os.fsync(self._file.fileno())  # NFS shows other machines nothing of an open file before
        self._released = threading.Event()
        self._heartbeat = threading.Thread(target=self._beat, daemon=True)
        self._heartbeat.start()

    def release(self) -> None:
        if self._released.is_set():
            return
        self._released.set()
        self._heartbeat.join()
        with self._file, suppress(OSError):
            self._file.truncate(0)  # names no holder, on any machine and in any copy of the store

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(self._file.fileno())


def live_holder(path: Path) -> Holder | None:
    try:
        with path.open("rb") as file:
            if time.time() - os.fstat(file.fileno()).st_mtime > EXPIRY_SECONDS:
                return None
            holder = json.load(file)
            can_see_death = holder["locked"] and holder["host"] == socket.gethostname()
            if can_see_death and _try_lock(file.fileno(), exclusive=False):
                return None
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return Holder(holder["host"], holder["pid"])


def _try_lock(descriptor: int, exclusive: bool) -> bool:
    """False if another process holds the lock, or if this file system has no locks."""
    import fcntl  # not on Windows, where a copied store can still be read

    try:
        fcntl.flock(descriptor, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
