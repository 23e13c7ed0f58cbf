"""Processes that are set up as workers are, and run the functions that they are sent, for timing.

They do not use multiprocessing, which would run the user's script again in each.
"""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, Self, TypeVar

import torch

from dgbench.errors import InputError, one_line
from dgbench.launch.environment import sigint_blocked
from dgbench.launch.worker import start_builder, worker_variables
from dgbench.launch.worker_pool import Slot
from dgbench.planning.plan import Plan
from dgbench.training.run_builder import RunBuilder

_Answer = TypeVar("_Answer")
_WAITING = "waiting for the others"


@dataclass(frozen=True)
class Stage:
    """What a function is given in its process."""

    builder: RunBuilder
    #: How long the process took to start.
    start_seconds: float
    #: Returns when the function has called it in all the processes.
    wait_for_others: Callable[[], None]


class Rehearsal:
    """One process for each slot. They start at the first call, and again after an error."""

    def __init__(self, plan: Plan, slots: Sequence[Slot]) -> None:
        self._plan, self.slots = plan, slots
        self._processes: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._processes:
            with suppress(BrokenPipeError), self._processes.pop() as process:
                process.kill()

    def call(self, function: Callable[[Stage], _Answer], count: int | None = None) -> list[_Answer]:
        """Calls it in all the processes at once, or in the first few. Raises InputError."""
        try:
            if not self._processes:
                self._start()
            processes = self._processes[:count]
            answers = _ask(processes, function)
            while isinstance(answers[0], str) and answers[0] == _WAITING:
                answers = _ask(processes, None)
            return answers
        except (InputError, EOFError, BrokenPipeError) as error:
            self.__exit__()  # a GPU does not recover from an error
            if isinstance(error, InputError):
                raise
            raise InputError("a timing process died, perhaps for lack of memory") from error

    def _start(self) -> None:
        command = [sys.executable, "-c", f"from {__name__} import serve; serve()"]
        started, pipe = time.time(), subprocess.PIPE
        for slot in self.slots:
            variables = os.environ | worker_variables(self._plan.threads)
            variables["CUDA_VISIBLE_DEVICES"] = slot.gpu or ""
            with sigint_blocked():
                process = subprocess.Popen(
                    [*command, slot.device], env=variables, stdin=pipe, stdout=pipe
                )
                self._processes.append(process)
        _ask(self._processes, (self._plan, started))


def _ask(processes: Sequence["subprocess.Popen[bytes]"], message: object) -> list[Any]:
    for process in processes:
        assert process.stdin
        _send(message, process.stdin)
    answers = [pickle.load(process.stdout) for process in processes if process.stdout]
    for error in (each for each in answers if isinstance(each, _Failure)):
        raise InputError(error.text)
    return answers


def _send(message: object, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


@dataclass(frozen=True)
class _Failure:
    text: str


def serve() -> None:
    """The main function of a process. It ends when its parent does."""
    orders, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # a plugin may print

    def reply(answer: object) -> Any:
        try:
            _send(answer, answers)
            return pickle.load(orders)
        except (EOFError, BrokenPipeError):
            os._exit(0)

    try:
        plan, started = pickle.load(orders)
        builder = start_builder(plan, lambda: torch.device(sys.argv[1]), rehearsal=True)
        stage, answer = Stage(builder, time.time() - started, lambda: reply(_WAITING)), None
        while True:
            answer = reply(answer)(stage)
    except Exception as error:
        reply(_Failure(str(error) if isinstance(error, InputError) else one_line(error)))
