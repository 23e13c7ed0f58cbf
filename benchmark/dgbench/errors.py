"""dgbench's errors, and helpers that add the place where one arose."""

import json
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from dgbench.module_files import is_library


class InputError(Exception):
    """Something the user gave cannot be used. Commands print it without a traceback and exit 2."""

    def __init__(self, problem: str, *key: str) -> None:
        super().__init__(problem)
        self.problem = problem
        self.key = key
        self.file: str | None = None

    def __str__(self) -> str:
        return ": ".join(part for part in (self.file, dotted(*self.key), self.problem) if part)


class LaunchError(Exception):
    """A launch could not go on, or could not be stopped. What was trained so far is kept."""


class LaunchStoppedError(LaunchError):
    """A launch was asked to stop, and its workers have saved their checkpoints."""

    def __init__(self, message: str, interrupted: bool) -> None:
        super().__init__(message)
        #: True for a signal to this process, and False for a cancellation from elsewhere.
        self.interrupted = interrupted


class MachineError(Exception):
    """A problem with this machine stops a run. The run is left for another machine."""


@contextmanager
def under_key(*key: str) -> Iterator[None]:
    """Prefixes this sweep file key to the key of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        error.key = (*key, *error.key)
        raise


@contextmanager
def blaming(plugin: str) -> Iterator[None]:
    """Turns any error in a plugin's code into an InputError that names the plugin."""
    try:
        yield
    except InputError as error:
        error.problem = f"{plugin}: {error.problem}"
        raise
    except Exception as error:
        raise InputError(f"{plugin}: {one_line(error)}") from error


def dotted(*key: str) -> str:
    """Spells a key path as TOML does."""
    return ".".join(
        part if re.fullmatch(r"[A-Za-z0-9_-]+", part) else json.dumps(part, ensure_ascii=False)
        for part in key
    )


def summary(error: BaseException, most: int = 300) -> str:
    """Its type and the first line of its text, in at most so many characters."""
    return f"{type(error).__name__}: {error}".strip().splitlines()[0][:most]


def one_line(error: BaseException) -> str:
    """Describes a plugin's exception, with its failing line instead of a traceback."""
    text = f"{type(error).__name__}: {error}"
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        module, file = frame.f_globals.get("__name__", ""), frame.f_code.co_filename
        if not is_library(module, file) and module.partition(".")[0] != "dgbench":
            return f"{text} ({file}, line {line})"
    return text
