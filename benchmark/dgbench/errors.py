"""The error that means "the input is wrong", and the place in the input that it points at."""

import json
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(Exception):
    """Something the user gave cannot be used. Commands print it without a traceback and exit 2."""

    def __init__(self, problem: str, *key: str) -> None:
        super().__init__(problem)
        self.problem = problem
        self.key = key
        self.file: str | None = None

    def __str__(self) -> str:
        return ": ".join(part for part in (self.file, dotted(*self.key), self.problem) if part)


@contextmanager
def under_key(*key: str) -> Iterator[None]:
    """Places any InputError raised inside below this key of the sweep file."""
    try:
        yield
    except InputError as error:
        error.key = (*key, *error.key)
        raise


@contextmanager
def blaming(plugin: str) -> Iterator[None]:
    """Reports a refusal or a crash in a plugin's code as bad input, with the plugin's name."""
    try:
        yield
    except InputError as error:
        error.problem = f"{plugin}: {error.problem}"
        raise
    except Exception as error:
        raise InputError(f"{plugin} raised {one_line(error)}") from error


def dotted(*key: str) -> str:
    """Spells a key path as TOML does."""
    return ".".join(
        part if re.fullmatch(r"[A-Za-z0-9_-]+", part) else json.dumps(part, ensure_ascii=False)
        for part in key
    )


def one_line(error: BaseException) -> str:
    """An exception in a plugin's code, with the line that raised it in place of a traceback."""
    text = f"{type(error).__name__}: {error}"
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename[0] != "<"]
    if not frames or isinstance(error, SyntaxError):  # its own message holds the line
        return text
    return f"{text} ({frames[-1].filename}, line {frames[-1].lineno})"
