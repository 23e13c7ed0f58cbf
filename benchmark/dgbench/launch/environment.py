"""Sets process state for a job to inherit, because submitit has no other way to set it."""

import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Replaces the whole environment with these variables inside the block."""
    before, wanted = dict(os.environ), dict(variables)
    os.environ.clear()
    os.environ.update(wanted)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


@contextmanager
def sigint_blocked() -> Iterator[None]:
    """Blocks SIGINT. Child processes inherit this, so Ctrl-C reaches only the launcher."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
