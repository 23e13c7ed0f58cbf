"""Checks, suites of checks, and the exceptions that fail or skip a check."""

import unittest
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import torch

from dgbench.errors import InputError, one_line
from dgbench.registry import Registry
from dgbench.training import randomness

Subject = TypeVar("Subject")


class CheckFailed(AssertionError):
    """A plugin breaks a promise."""


class CheckSkipped(unittest.SkipTest):
    """The check cannot decide. pytest reports it as a skip."""


@dataclass(frozen=True)
class Check:
    kind: str
    plugin: str
    name: str
    _function: Callable[[], str | None] = field(repr=False)

    def __str__(self) -> str:
        return f"{self.kind}:{self.plugin}:{self.name}"

    def __call__(self) -> str | None:
        """Raises CheckFailed or CheckSkipped. It may return a remark on how it passed."""
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            with randomness.isolated(0):
                return self._function()
        except (CheckFailed, CheckSkipped):
            raise
        except (Exception, SystemExit) as error:
            raise CheckFailed(explain(error)) from error
        finally:
            torch.set_num_threads(threads)


class Suite(Generic[Subject]):
    """The checks for one kind of plugin.

    `prepare` runs first, as the check "loads", and returns the object that the others examine.
    """

    def __init__(self, prepare: Callable[[Registry, str, str | None], Subject]) -> None:
        self.prepare = prepare
        self.checks: dict[str, Callable[[Subject], str | None]] = {}
        #: Added for a class that declares both tasks. The others then run on classification.
        self.of_regression: dict[str, Callable[[Subject], str | None]] = {}

    def check(self, function: Callable[[Subject], str | None]) -> Callable[[Subject], str | None]:
        self.checks[function.__name__.replace("_", "-")] = function
        return function

    def regression(self, function: Callable[[Subject], str | None]) -> None:
        self.of_regression["regression"] = function


def require(condition: object, problem: str) -> None:
    if not condition:
        raise CheckFailed(problem)


def explain(error: BaseException) -> str:
    return str(error) if isinstance(error, InputError | CheckFailed) else one_line(error)


@contextmanager
def case(description: str) -> Iterator[None]:
    """Puts `description` in front of the message of any failure in the block."""
    try:
        yield
    except CheckSkipped:
        raise
    except Exception as error:
        raise CheckFailed(f"{description}: {explain(error)}") from error
