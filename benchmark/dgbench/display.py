"""Shows progress on stderr: a live bar on a terminal, and occasional lines anywhere else."""

import sys
import time
from datetime import timedelta
from typing import TYPE_CHECKING, Self

from dgbench.progress import Count, Message, Progress

if TYPE_CHECKING:
    import rich.progress

_LOG_SECONDS, _REFRESH_SECONDS = 10.0, 0.1


class Display:
    """A callback for a `Reporter`. Leaving its block removes the bar."""

    def __init__(self) -> None:
        self._bar: rich.progress.Progress | None = None
        self._shown_at, self._logged_ended = time.monotonic(), 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = None

    def __call__(self, event: Message | Progress | Count) -> None:
        if isinstance(event, Message):
            self._write(f"Warning: {event.text}" if event.is_warning else event.text)
        elif isinstance(event, Progress):
            self._show_launch(event)
        elif sys.stderr.isatty() and self._is_due(_REFRESH_SECONDS):
            self._draw(event.doing, event.done, event.total)

    def _show_launch(self, progress: Progress) -> None:
        line = f"{progress.runs_ended:,}/{progress.runs:,} runs, {progress.running:,} running"
        if progress.jobs:
            line += f"; jobs: {progress.jobs}"
        if progress.seconds_left is not None:
            line += f", {timedelta(seconds=round(progress.seconds_left))} left"
        if sys.stderr.isatty():
            self._draw(line, progress.steps_done, progress.steps)
        elif self._is_due(_LOG_SECONDS * (1 if progress.runs_ended > self._logged_ended else 30)):
            self._logged_ended = progress.runs_ended
            self._write(line)

    def _is_due(self, seconds: float) -> bool:
        if is_due := time.monotonic() - self._shown_at >= seconds:
            self._shown_at = time.monotonic()
        return is_due

    def _write(self, text: str) -> None:
        if self._bar:
            self._bar.console.print(text, soft_wrap=True)
        else:
            print(text, file=sys.stderr, flush=True)

    def _draw(self, text: str, done: int, total: int | None) -> None:
        if self._bar is None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TextColumn

            console = Console(stderr=True, markup=False, highlight=False, emoji=False)
            columns = BarColumn(), TextColumn("{task.description}", markup=False)
            self._bar = Progress(*columns, console=console, transient=True, auto_refresh=False)
            self._bar.add_task(text, total=total)
            self._bar.start()
        [task] = self._bar.tasks
        task.total = total  # `update` would treat None as "no change"
        self._bar.update(task.id, description=text, completed=done, refresh=True)
