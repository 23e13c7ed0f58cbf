"""A launch's progress on stderr: a live bar on a terminal, and occasional lines in a log."""

import time
from datetime import timedelta
from typing import Self

import rich.console
import rich.progress

from dgbench.launch.outcome import Progress

_LOG_SECONDS = 10.0


class ProgressDisplay:
    def __init__(self) -> None:
        self._console = rich.console.Console(
            stderr=True, markup=False, highlight=False, emoji=False
        )
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(),
            rich.progress.TextColumn("{task.description}"),
            console=self._console,
            transient=True,
            auto_refresh=False,
            disable=not self._console.is_interactive,
        )
        self._task = self._bar.add_task("starting workers", total=None)
        self._logged_at = time.monotonic()
        self._logged_ended = 0

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def tell(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    def show(self, progress: Progress) -> None:
        line = f"{progress.runs_ended:,}/{progress.runs:,} runs, {progress.running:,} running"
        if progress.jobs:
            line += f"; jobs: {progress.jobs}"
        if progress.seconds_left is not None:
            line += f", {timedelta(seconds=round(progress.seconds_left))} left"
        if not self._bar.disable:
            done, total = progress.steps_done, progress.steps
            self._bar.update(
                self._task, description=line, completed=done, total=total, refresh=True
            )
            return
        wait = _LOG_SECONDS if progress.runs_ended > self._logged_ended else 30 * _LOG_SECONDS
        if time.monotonic() - self._logged_at >= wait:
            self._logged_at, self._logged_ended = time.monotonic(), progress.runs_ended
            self.tell(line)
