"""A worker's process that is started before the sweep is planned, to import torch meanwhile."""

import dataclasses
import json
import os
import signal
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import submitit

from dgbench.launch.local.executor import submit
from dgbench.launch.worker import Worker, import_libraries
from dgbench.store.launches import Launch

#: A sweep's default. Libraries read their number of threads as they are imported.
_THREADS = 1
_SECONDS_TO_END = 10.0


class Standby:
    def __init__(self, job: "submitit.Job[Any]", orders: IO[bytes], gpu: str) -> None:
        self._job, self._orders, self._gpu = job, orders, gpu
        self._is_taken = False

    def take(self, worker: Worker, threads: int) -> "submitit.Job[Any] | None":
        """Makes it that worker. None if it is taken or gone, or was started with other settings."""
        if self._is_taken or self._orders.closed or self._job.done():
            return None
        if threads != _THREADS or worker.gpu not in (None, self._gpu):
            self.dismiss()
            return None
        self._is_taken = True
        self._orders.write(json.dumps(dataclasses.asdict(worker)).encode() + b"\n")
        return self._job

    def dismiss(self) -> None:
        """A process that has yet to read its job would wait a minute for the deleted folder."""
        self._orders.close()
        deadline = time.monotonic() + _SECONDS_TO_END
        while not (self._is_taken or self._job.done()) and time.monotonic() < deadline:
            os.kill(int(self._job.job_id), signal.SIGTERM)  # its controller, which passes it on
            time.sleep(0.02)


@contextmanager
def standing_by(device: str) -> Iterator[Standby | None]:
    """The process leaves no trace in the store. Unless it is taken, it ends with the block."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    gpu = listed.partition(",")[0].strip() if device in ("auto", "cuda") else ""
    with ExitStack() as held:
        try:
            scratch = tempfile.TemporaryDirectory(prefix="dgbench-", ignore_cleanup_errors=True)
            pipe = Path(held.enter_context(scratch), "orders")
            os.mkfifo(pipe)
            orders = held.enter_context(pipe.open("r+b", buffering=0))
            job = submit(_WaitingWorker(str(pipe), gpu), pipe.parent, _THREADS)
        except OSError:  # such as a full disk, which the launch may well not need
            standby = None
        else:
            standby = Standby(job, orders, gpu)
            held.callback(standby.dismiss)
        yield standby


@dataclasses.dataclass(frozen=True)
class _WaitingWorker:
    pipe: str
    gpu: str

    def __call__(self) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = self.gpu
        with ThreadPoolExecutor(1) as beside:
            order = beside.submit(self._read_order)
            import_libraries()
        worker = order.result()
        os.environ["CUDA_VISIBLE_DEVICES"] = worker.gpu or ""
        with Launch(Path(worker.launch_folder)).new_log(worker.name).open("ab") as log:
            for stream in (1, 2):
                os.dup2(log.fileno(), stream)
        worker()

    def _read_order(self) -> Worker:
        """Ends the process at once if the launcher closes the pipe, or dies."""
        try:
            # An ordinary open would wait for a launcher that has gone.
            with os.fdopen(os.open(self.pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
                os.set_blocking(pipe.fileno(), True)
                return Worker(**json.loads(pipe.readline()))
        except (OSError, ValueError):
            os._exit(0)
