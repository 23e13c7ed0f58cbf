"""Spells an option in a message as its reader would type it: as a flag, or as a keyword."""

import json
import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from dgbench.errors import under_key

_ON_COMMAND_LINE = ContextVar("on_command_line", default=False)
_KEYWORDS = {"plugin": "plugins"}


@contextmanager
def command_line() -> Iterator[None]:
    """Inside, messages are for a user of the `dgbench` command. Otherwise they are for Python."""
    token = _ON_COMMAND_LINE.set(True)
    try:
        yield
    finally:
        _ON_COMMAND_LINE.reset(token)


def is_command_line() -> bool:
    return _ON_COMMAND_LINE.get()


def flag(name: str, value: object = None) -> str:
    """`--data-dir` or `data_dir=`. With a value, `--on slurm` or `on="slurm"`."""
    if is_command_line():
        return f"--{name}" if value is None or value is True else f"--{name} {_in_shell(value)}"
    return f"{_keyword(name)}={'' if value is None else in_python(value)}"


def flags(*names: str, joined_by: str = "or") -> str:
    *others, last = map(flag, names)
    return f"{', '.join(others)} {joined_by} {last}" if others else last


def flag_key(name: str) -> str:
    """The option's name, for use as the key of an InputError."""
    return f"--{name}" if is_command_line() else _keyword(name)


def under_flag(name: str) -> AbstractContextManager[None]:
    """Names this option in any InputError that is raised inside."""
    return under_key(flag_key(name))


def in_python(value: object) -> str:
    return repr(value) if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)


def _in_shell(value: object) -> str:
    return shlex.quote(str(value))


def _keyword(name: str) -> str:
    return _KEYWORDS.get(name, name.replace("-", "_"))
