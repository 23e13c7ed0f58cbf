"""Workers on this machine, through submitit's LocalExecutor. It does not import torch."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import submitit

from dgbench.errors import InputError
from dgbench.launch.environment import environment, sigint_blocked
from dgbench.launch.worker import worker_variables
from dgbench.store import Store
from dgbench.store.launches import Launch

# LocalExecutor always enforces a time limit, of two minutes unless told otherwise.
_TEN_YEARS_IN_MINUTES = 10 * 365 * 24 * 60


def check_store_path(store: Store) -> None:
    if found := re.search("%[jtAa]", str(store.root)):
        raise InputError(
            f"{store.root}: submitit reads {found[0]} in a path as a pattern; "
            "choose a store without it"
        )


def submit(work: Callable[[], None], folder: Path, threads: int) -> "submitit.Job[Any]":
    executor = submitit.LocalExecutor(folder)
    executor.update_parameters(timeout_min=_TEN_YEARS_IN_MINUTES, stderr_to_stdout=True)
    # On Ctrl-C, submitit's controller would kill its worker a second later, during its checkpoint.
    with environment(os.environ | worker_variables(threads)), sigint_blocked():
        return executor.submit(work)


class LocalJob:
    """A submitted worker. submitit runs it as the child of a small controller process."""

    def __init__(self, name: str, job: "submitit.Job[Any]", launch: Launch) -> None:
        self.name, self._job, self._launch = name, job, launch

    def is_alive(self) -> bool:
        # The worker keeps running if only its controller is killed.
        return not self._job.done() or self._launch.holder(self.name) is not None

    def send_signal(self, number: int) -> None:
        """Skips a worker that has no lease yet. That worker checks the stop file next."""
        if holder := self._launch.holder(self.name):
            with suppress(ProcessLookupError):
                os.kill(holder.pid, number)
