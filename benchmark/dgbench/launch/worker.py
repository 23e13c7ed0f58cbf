"""A worker: one submitit job that trains many runs in turn, paying for its imports once."""

import faulthandler
import os
import signal
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from dgbench.errors import InputError
from dgbench.store import Store
from dgbench.store.claims import StoreWriteError
from dgbench.store.sweeps import Event, Launch

#: How long a worker that was asked to stop may take to finish its step and save.
STOP_GRACE_SECONDS = 30.0
_WATCH_SECONDS = 0.25


@dataclass(frozen=True)
class Worker:
    """Plain data and absolute paths, because submitit pickles it."""

    name: str
    store_root: str
    launch_folder: str
    device: str
    #: Its entry of the launcher's CUDA_VISIBLE_DEVICES, which LocalExecutor overwrites.
    gpu: str | None = None

    def __call__(self) -> None:
        faulthandler.enable()  # so that a segfault leaves a traceback in the log
        if self.gpu is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = self.gpu
        launch = Launch(Path(self.launch_folder))
        lease = launch.enrol(self.name)
        try:
            if not launch.stop_requested():
                self._train(launch, _watch_for_stop(launch))
        except (InputError, StoreWriteError) as error:
            launch.emit(self.name, Event("gave-up", text=str(error)))
        finally:
            lease.release()

    def _train(self, launch: Launch, stop: threading.Event) -> None:
        # Imported here, after the GPU is chosen and the launcher can see that this worker lives.
        import torch

        from dgbench.training.attempt import Attempt
        from dgbench.training.workbench import Workbench

        store, plan = Store(self.store_root), launch.plan()
        workbench = Workbench(plan, torch.device(self.device))
        ended_before = store.runs.states()
        for run in plan.runs():
            if stop.is_set():
                return
            if run.id in ended_before or store.runs.state(run.id):
                continue
            claim = store.claims.acquire(run.id)
            if claim is None:
                continue

            def emit(event: Event, subject: str = str(run)) -> None:
                step = f" at step {event.step}" if event.step else ""
                print(
                    f"{time.strftime('%F %T')} {subject}: {event.kind}{step} {event.text}".strip()
                )
                launch.emit(self.name, event)

            with claim:
                if store.runs.state(run.id):  # it ended between the look and the claim
                    continue
                emit(Event("claimed", run.id))
                ending = Attempt(run, claim, workbench, emit, stop.is_set).make()
                emit(ending)
            if ending.kind == "failed" and self.device == "cuda":
                return  # a CUDA error spoils the process for good; the launcher starts another


def _watch_for_stop(launch: Launch) -> threading.Event:
    """Set when the launch is stopped or this process is told to end. Training looks every step."""
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())  # submitit would ignore it
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, lambda *_: stop.set())

    def watch() -> None:
        while not stop.wait(_WATCH_SECONDS):
            if launch.stop_requested():
                stop.set()
        time.sleep(STOP_GRACE_SECONDS)
        os._exit(1)  # stuck in a step; the last checkpoint stands

    threading.Thread(target=watch, daemon=True).start()
    return stop
