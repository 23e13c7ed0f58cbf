"""Lets dgbench open a dataset only if its files are already here."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from dgbench.errors import InputError

_IS_OFFLINE = ContextVar("is_offline", default=False)


def check_may_download(name: str) -> None:
    """Call it before a download. Raises InputError where nobody expects one, as in a report."""
    if _IS_OFFLINE.get():
        raise InputError(f"{name} has not been downloaded")


@contextmanager
def without_downloads() -> Iterator[None]:
    token = _IS_OFFLINE.set(True)
    try:
        yield
    finally:
        _IS_OFFLINE.reset(token)
