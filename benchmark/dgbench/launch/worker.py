"""A worker: one process that trains many runs in turn, paying for its imports once."""

import faulthandler
import gc
import json
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING

from dgbench.errors import InputError, MachineError
from dgbench.planning.plan import Plan, Run
from dgbench.store import Store
from dgbench.store.launches import Event, Launch, taken_over
from dgbench.store.lease import Holder
from dgbench.store.results import Failure
from dgbench.store.run_claims import Claim, ClaimLostError, StoreWriteError

if TYPE_CHECKING:
    import torch

    from dgbench.training.run_builder import RunBuilder

#: How long a worker that was asked to stop may take to finish its step and save.
STOP_GRACE_SECONDS = 30.0
#: A run that has to start again this often without reaching a new checkpoint is marked as failed.
MOST_SETBACKS = 3
#: How often a cluster's hundreds of workers may each trouble its file server.
CLUSTER_POLL_SECONDS = 10.0
_WATCH_SECONDS = 0.25
_LOOK_BACK_SECONDS = 60.0
_DEATH = "its worker died (out of memory, or a crash in native code)"


@dataclass(frozen=True)
class Worker:
    """Plain data and absolute paths, because it is sent to another process."""

    name: str
    store_root: str
    launch_folder: str
    device: str
    #: Its entry of its starter's CUDA_VISIBLE_DEVICES, which LocalExecutor overwrites.
    gpu: str | None = None
    #: The SLURM job that it is part of.
    job: str = ""
    grace_seconds: float = STOP_GRACE_SECONDS
    #: A file that the workers of one job lock, to take turns at runs that may kill them all.
    turn_file: str = ""
    #: If so, it answers a lack of memory by leaving, and its run is tried again among fewer.
    shares_gpu: bool = False

    def __call__(self) -> None:
        faulthandler.enable()  # so that a segfault leaves a traceback in the log
        if self.gpu is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = self.gpu
        launch, lease = Launch(Path(self.launch_folder)), None
        try:
            lease = launch.enrol(self.name, self.job)
            if not launch.stop_requested():
                self._train(launch, self._watch_for_stop(launch))
        except (InputError, MachineError, StoreWriteError, OSError) as error:
            with suppress(StoreWriteError):
                launch.emit(self.name, Event("gave-up", text=str(error)))
            if Store(self.store_root).is_full(error):
                launch.request_stop(out_of_room=True)
        finally:
            if lease:
                lease.release()

    def _train(self, launch: Launch, stop: threading.Event) -> None:
        # After the GPU is chosen, and after the launcher has seen that this worker lives.
        store, plan = Store(self.store_root), launch.plan()
        builder = start_builder(plan, lambda: self._working_device(launch))
        from dgbench.training.attempt import REPORT_SECONDS, Attempt

        holder = Holder.this_process(launch.key, self.name, self.job)
        report_seconds = CLUSTER_POLL_SECONDS if self.job else REPORT_SECONDS
        for label in builder.edited_algorithms():
            text = f"the source of {label} has changed since the launch, and runs as it is now"
            launch.emit(self.name, Event("notice", text=text))
        for run in _unfinished(plan, store):

            def emit(event: Event, subject: str = str(run)) -> None:
                step = f" at step {event.step}" if event.step else ""
                line = f"{time.strftime('%F %T')} {subject}: {event.kind}{step} {event.text}"
                launch.emit(self.name, event)
                print(line.strip())

            with ExitStack() as held:
                if self.turn_file and _is_last_chance(run, store, launch):
                    _wait_for_turn(held.enter_context(Path(self.turn_file).open()), stop)
                if stop.is_set():
                    return
                claim = store.claims.acquire(run.id, holder)
                if claim is None:
                    continue
                held.enter_context(claim)
                if store.runs.fresh_state(run.id):  # it ended between the look and the claim
                    continue
                emit(Event("claimed", run.id))
                attempt = Attempt(
                    run, claim, builder, emit, stop.is_set, report_seconds, self.shares_gpu
                )
                ending = _set_aside_if_hopeless(claim, launch) or attempt.make()
                emit(ending)
            if ending.kind == "crowded":
                return
            if ending.kind == "failed" and builder.device.type == "cuda":
                return  # a CUDA error spoils the process for good; another takes its place
            del attempt
            gc.collect()  # or cycles would keep finished runs' tensors for hundreds of runs more

    def _working_device(self, launch: Launch) -> "torch.device":
        from dgbench.training import devices

        device = devices.choose_device(self.device)
        if self.device == "auto" and device.type != "cuda":
            if devices.has_nvidia_driver():
                raise InputError("torch cannot use the job's GPU; check its build and the driver")
            text = "jobs were given GPUs on a node with no NVIDIA driver, and train on its CPUs"
            launch.emit(self.name, Event("notice", text=text))
        devices.check_works(device)  # or one broken GPU would fail every run of the sweep
        return device

    def _watch_for_stop(self, launch: Launch) -> threading.Event:
        """Set when the launch is stopped or this process is told to end. Each step looks at it."""
        stop, parent = threading.Event(), os.getppid()
        numbers = [signal.SIGTERM]  # submitit would ignore it
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            numbers.append(signal.SIGHUP)
        if self.job:  # some clusters give their warning to every process of a job
            numbers.append(signal.SIGUSR2)
        for number in numbers:
            signal.signal(number, lambda *_: stop.set())

        def watch() -> None:
            while not stop.wait(_WATCH_SECONDS):
                # In a job, the parent reads the stop file, and its death ends the allocation.
                if os.getppid() != parent if self.job else launch.stop_requested():
                    stop.set()
            time.sleep(self.grace_seconds)
            os._exit(1)  # stuck in a step; the last checkpoint stands

        threading.Thread(target=watch, daemon=True).start()
        return stop


def worker_variables(threads: int) -> dict[str, str]:
    return {
        "OMP_NUM_THREADS": str(threads),
        "MKL_NUM_THREADS": str(threads),
        "OPENBLAS_NUM_THREADS": str(threads),
        # glibc would hand each step's activations back to the kernel, and fault them in again.
        "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
        "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
        # `python -m` would let the working directory shadow any module.
        "PYTHONSAFEPATH": "1",
        # So that iterating over a set of strings cannot make two attempts at a run differ.
        "PYTHONHASHSEED": "0",
    }


def start_builder(
    plan: Plan, choose_device: Callable[[], "torch.device"], rehearsal: bool = False
) -> "RunBuilder":
    """Does a worker's imports. Only for a process that a launch or an estimate has started.

    They are hidden from the garbage collector. Looking through torch's objects would take a fifth
    of a start, and a tenth of a small run.
    """
    if plan.origin.python:
        plan.origin.python.trust_pickle()  # the launcher has checked whose it is
    gc.disable()
    try:
        import torch

        from dgbench.training.run_builder import RunBuilder

        builder = RunBuilder(plan, choose_device(), rehearsal)
        torch.optim.SGD([torch.zeros(1)])  # the first optimizer imports much of torch
        gc.freeze()
    finally:
        gc.enable()
    return builder


def last_lines(log: Path, count: int = 60) -> str:
    with log.open(encoding="utf-8", errors="replace") as file:
        return "".join(deque(file, count))


def _unfinished(plan: Plan, store: Store) -> Iterator[Run]:
    """The plan's runs in order, from one listing of the store.

    Those that others had are offered again now and then, in case they were dropped.
    """
    ended_before = store.runs.states()
    offered: list[Run] = []
    looked_back = time.monotonic()
    for run in plan.runs():
        if run.id in ended_before or store.runs.state(run.id):
            continue
        if time.monotonic() - looked_back >= _LOOK_BACK_SECONDS:
            offered = [each for each in offered if not store.runs.state(each.id)]
            yield from offered
            looked_back = time.monotonic()
        offered.append(run)
        yield run


def _is_last_chance(run: Run, store: Store, launch: Launch) -> bool:
    return store.claims.count_setbacks(run.id, launch.key) == MOST_SETBACKS - 1


def _wait_for_turn(file: IO[str], stop: threading.Event) -> None:
    """Runs that died together twice go one by one, so that only the guilty one is set aside."""
    import fcntl  # not on Windows, where `status` still imports this module

    while not stop.is_set():
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        stop.wait(_WATCH_SECONDS)


def _set_aside_if_hopeless(claim: Claim, launch: Launch) -> Event | None:
    """The count is kept in the store, because a run may take its whole job down with it."""
    dead = claim.taken_from if claim.taken_from and claim.taken_from.launch == launch.key else None
    try:
        if dead:
            claim.add_setback(_DEATH)
        if len(causes := claim.setbacks()) < MOST_SETBACKS:
            return None
        error = f"{causes[-1]}; it got no further in {MOST_SETBACKS} attempts"
        logs = launch.logs(dead.worker) if dead else []
        claim.fail(Failure(error=error, traceback="".join(map(last_lines, logs)), provenance={}))
    except ClaimLostError:
        return taken_over(claim.run_id)
    return Event("failed", claim.run_id, text=error)


if __name__ == "__main__":
    Worker(**json.loads(sys.argv[1]))()
