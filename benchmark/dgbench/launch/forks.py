"""A function that answers calls in a forked process, and a flag that all forks share."""

import atexit
import ctypes
import enum
import gc
import mmap
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Generic, TypeVar

_Argument = TypeVar("_Argument")
_Answer = TypeVar("_Answer")
_PR_SET_PDEATHSIG = 1
_SECONDS_TO_END = 30


class Next(enum.Enum):
    """What a process can do after a run."""

    GO_ON = enum.auto()
    #: It must train nothing else, since a run has left its traces in it.
    BE_REPLACED = enum.auto()
    END_WORKER = enum.auto()


class ForkDiedError(Exception):
    """A forked process was killed or crashed."""


class SharedFlag:
    """Like `threading.Event`, for a process and all its forks."""

    def __init__(self) -> None:
        self._byte = mmap.mmap(-1, 1)

    def set(self) -> None:
        self._byte[0] = 1

    def is_set(self) -> bool:
        return bool(self._byte[0])

    def wait(self, seconds: float) -> bool:
        if not self.is_set():
            time.sleep(seconds)
        return self.is_set()


class Fork(Generic[_Argument, _Answer]):
    """A copy of this process as it is now. It is killed if this process dies. Only on Linux."""

    def __init__(
        self, answer: Callable[[_Argument], _Answer], on_close: Callable[[], None] = lambda: None
    ) -> None:
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(answer, on_close, theirs, os.getpid()))
        self._process.start()
        theirs.close()

    def __call__(self, argument: _Argument) -> _Answer:
        try:
            self._pipe.send([argument])
            # A process that the fork has started may keep the pipe open after the fork has died.
            while not wait([self._pipe], 1) and self._process.is_alive():
                pass
            if self._pipe.poll():
                answer: _Answer = self._pipe.recv()
                return answer
        except (EOFError, ConnectionError):
            pass
        self._process.join(1)
        code = self._process.exitcode or 0
        how = f"by signal {-code}: {signal.strsignal(-code)}" if code < 0 else f"with code {code}"
        raise ForkDiedError(f"ended {how}")

    def close(self) -> None:
        with self._pipe:
            if self._process.is_alive():
                self._pipe.send([])
            self._process.join(_SECONDS_TO_END)
        self._process.kill()
        self._process.join()
        self._process.close()


def succeeds_in_a_fork(function: Callable[[], None]) -> bool:
    def attempt(_: None) -> bool:
        with suppress(Exception, SystemExit):
            function()
            return True
        return False

    fork = Fork(attempt)
    try:
        return fork(None)
    except ForkDiedError:
        return False
    finally:
        fork.close()


def _serve(
    answer: Callable[[_Argument], object],
    on_close: Callable[[], None],
    pipe: Connection,
    parent: int,
) -> None:
    # The kernel does this even if the fork is stuck in native code.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        return
    atexit._clear()
    gc.freeze()  # or a collection would touch, and so copy, every page
    while request := pipe.recv():
        pipe.send(answer(*request))
    on_close()
    atexit._run_exitfuncs()  # a plugin's logger may count on them
