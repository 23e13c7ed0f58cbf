"""A worker: one process that trains many runs, so that it imports torch only once."""

import faulthandler
import gc
import importlib
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dgbench.errors import InputError, MachineError
from dgbench.launch.forks import SharedFlag, succeeds_in_a_fork
from dgbench.planning.plan import Plan
from dgbench.store import Store
from dgbench.store.launches import Event, Launch
from dgbench.store.run_claims import StoreWriteError

if TYPE_CHECKING:
    import torch

    from dgbench.training.run_builder import RunBuilder

#: How long a worker that was asked to stop may take to finish its step and save.
STOP_GRACE_SECONDS = 30.0
#: How often a worker on a cluster may poll the file server, which hundreds of workers share.
CLUSTER_POLL_SECONDS = 10.0
_REPORT_SECONDS, _WATCH_SECONDS = 1.0, 0.25
#: With it, asking whether there is a GPU leaves the process fit to be forked.
_FORKABLE_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"
_TOO_SLOW_TO_STOP = b"Asked to stop, but a step or an evaluation outlasted the grace time.\n"


@dataclass(frozen=True)
class Worker:
    """Plain data and absolute paths, because it is sent to another process."""

    name: str
    store_root: str
    launch_folder: str
    device: str
    #: Its GPU, from the parent's CUDA_VISIBLE_DEVICES. LocalExecutor overwrites that variable.
    gpu: str | None = None
    #: The SLURM job that it is part of.
    job: str = ""
    grace_seconds: float = STOP_GRACE_SECONDS
    #: A lock file. One job's workers use it to take turns at runs that may crash them all.
    turn_file: str = ""
    #: If true, the worker exits when it runs out of memory, and its run is tried again with fewer
    #: workers on the GPU.
    shares_gpu: bool = False

    @property
    def report_seconds(self) -> float:
        """How often a run writes its progress."""
        return CLUSTER_POLL_SECONDS if self.job else _REPORT_SECONDS

    def __call__(self) -> None:
        faulthandler.enable()  # so that a segfault leaves a traceback in the log
        if self.gpu is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = self.gpu
        launch = Launch(Path(self.launch_folder))
        with self.giving_up_on_errors(launch), ExitStack() as held:
            held.callback(launch.enrol(self.name, self.job).release)
            # Again, so that the cause is reported before the lease is released.
            with self.giving_up_on_errors(launch):
                if not launch.stop_requested():
                    self._train(launch, self._watch_for_stop(launch))

    @contextmanager
    def giving_up_on_errors(self, launch: Launch) -> Iterator[None]:
        """Reports an error that is not a run's fault, and does not raise it."""
        try:
            yield
        except (InputError, MachineError, StoreWriteError, OSError) as error:
            with suppress(StoreWriteError):
                launch.emit(self.name, Event("gave-up", text=str(error)))
            if Store(self.store_root).is_full(error):
                launch.request_stop(out_of_room=True)

    def _train(self, launch: Launch, stop: SharedFlag) -> None:
        # Import torch only after the GPU is chosen and the launcher can see this worker's lease.
        plan = launch.plan()
        builder = start_builder(plan, lambda: self._working_device(launch, plan))
        from dgbench.launch.shift import Shift

        Shift(self, launch, builder, stop).work()

    def _working_device(self, launch: Launch, plan: Plan) -> "torch.device":
        from dgbench.training import devices

        device = devices.find_device(self.device)
        if self.device == "auto" and device.type != "cuda":
            if devices.has_nvidia_driver():
                raise InputError(f"the job's GPU cannot be used: {devices.why_no_gpu()}")
            text = "jobs were given GPUs on a node with no NVIDIA driver, and train on its CPUs"
            launch.emit(self.name, Event("notice", text=text))
        if not (device.type == "cuda" or devices.has_nvidia_driver()):
            os.environ.pop(_FORKABLE_CHECK, None)  # each optimizer's step would look for a driver
        check = partial(devices.check_works, device)  # or one broken GPU would fail every run
        # A process that has used a GPU cannot be forked.
        if not (plan.has_outside_code and device.type == "cuda" and succeeds_in_a_fork(check)):
            check()
        return device

    def _watch_for_stop(self, launch: Launch) -> SharedFlag:
        """Returns a flag, checked at each step, that is set by a stop request or a signal."""
        stop, parent = SharedFlag(), os.getppid()
        numbers = [signal.SIGTERM]  # submitit would ignore it
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores SIGHUP
            numbers.append(signal.SIGHUP)
        if self.job:  # some clusters send the time-limit warning to every process of a job
            numbers.append(signal.SIGUSR2)
        for number in numbers:
            signal.signal(number, lambda *_: stop.set())

        def watch() -> None:
            while not stop.wait(_WATCH_SECONDS):
                # On SLURM, the parent reads the stop file. If it dies, the allocation ends.
                if os.getppid() != parent if self.job else launch.stop_requested():
                    stop.set()
            time.sleep(self.grace_seconds)
            with suppress(OSError):  # not print, whose lock a stuck thread may hold
                os.write(2, _TOO_SLOW_TO_STOP)
            os._exit(1)  # its last checkpoint is kept

        threading.Thread(target=watch, daemon=True).start()
        return stop


def worker_variables(threads: int) -> dict[str, str]:
    return {
        "OMP_NUM_THREADS": str(threads),
        "MKL_NUM_THREADS": str(threads),
        "OPENBLAS_NUM_THREADS": str(threads),
        # Otherwise glibc frees each step's activations to the kernel, which causes page faults.
        "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
        "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
        # `python -m` would let the working directory shadow any module.
        "PYTHONSAFEPATH": "1",
        # Logs are read as UTF-8, and the user's own encoding may lack a name's characters.
        "PYTHONIOENCODING": "utf-8:backslashreplace",
        # So that iterating over a set of strings cannot make two attempts at a run differ.
        "PYTHONHASHSEED": "0",
        _FORKABLE_CHECK: "1",
    }


def start_builder(
    plan: Plan, choose_device: Callable[[], "torch.device"], rehearsal: bool = False
) -> "RunBuilder":
    """Does a worker's imports, and returns its builder.

    Call it only in a process that a launch or an estimate has started. It hides all objects from
    the garbage collector.
    """
    if plan.origin.python:
        plan.origin.python.trust_pickle()  # the launcher has checked who made the pickle
    import_libraries()
    with _hidden_from_collector():
        import torch

        from dgbench.plugin_code.watch import announcing_writes
        from dgbench.training.run_builder import RunBuilder

        builder = RunBuilder(plan, choose_device(), rehearsal)
        builder.sees_all_code = True
        if plan.has_outside_code:
            torch.save = announcing_writes(torch.save)
        builder.plugins.import_built_ins()
    return builder


def import_libraries() -> None:
    """Most of a worker's start. It needs no plan, and does not start a GPU."""
    with _hidden_from_collector():
        import torch

        importlib.import_module("dgbench.launch.shift")
        torch.optim.SGD([torch.zeros(1)])  # the first optimizer imports much of torch


@contextmanager
def _hidden_from_collector() -> Iterator[None]:
    """Scanning torch's objects would take a fifth of a start, and a tenth of a small run."""
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()


if __name__ == "__main__":
    Worker(**json.loads(sys.argv[1]))()
