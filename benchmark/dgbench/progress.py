"""Progress and messages that long operations send to their caller. The library prints nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Message:
    text: str
    is_warning: bool = False


@dataclass(frozen=True)
class Progress:
    """The progress of a launch. It counts only the runs that were left to train."""

    runs_ended: int
    runs: int
    running: int
    steps_done: int
    steps: int
    seconds_left: float | None
    #: What the SLURM jobs are doing, in words.
    jobs: str = ""


@dataclass(frozen=True)
class Count:
    """The progress of any other loop."""

    doing: str
    done: int
    total: int | None


Callback: TypeAlias = Callable[[Message | Progress | Count], None]


@dataclass(frozen=True)
class Reporter:
    """Passes everything to one callback."""

    send: Callback = lambda _: None

    def tell(self, text: str) -> None:
        self.send(Message(text))

    def warn(self, text: str) -> None:
        self.send(Message(text, is_warning=True))


SILENT = Reporter()
