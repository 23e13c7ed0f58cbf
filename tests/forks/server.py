"""Imports torch once, and forks a worker or a launcher for each proxy that connects."""

import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from functools import partial

import psutil

PRELOADED = [
    "submitit",
    "dgbench.cli",
    "dgbench.launch.local.slots",
    "dgbench.launch.local.supervisor",
    "dgbench.launch.shift",
    "dgbench.launch.worker",
    "dgbench.planning.planner",
    "dgbench.workflow.launch",
    "dgbench.workflow.table",
    "dgbench_plugins.algorithms.erm",
]


def read_at_start(variables):
    """Those that it is too late to set in a fork."""
    prefixes = ("PYTHON", "OMP_", "MKL_", "OPENBLAS_", "MALLOC_", "LD_")
    return {name: value for name, value in variables.items() if name.startswith(prefixes)}


def serve(listener):
    settings = read_at_start(os.environ)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        preload()  # not before, since many tests start no worker
        with listener.accept()[0] as proxy:
            if not os.fork():
                try:
                    listener.close()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    attend(proxy, settings)
                finally:
                    os._exit(0)


def preload():
    if "torch" not in sys.modules:
        gc.disable()
        import torch

        for module in PRELOADED:
            importlib.import_module(module)
        torch.optim.SGD([torch.zeros(1)])
        gc.freeze()
        gc.enable()


def attend(proxy, settings):
    """The proxy sends a byte for each signal, and is told the worker's id and its exit code."""
    streams = socket.recv_fds(proxy, 1, 3)[1]
    with proxy.makefile() as lines:
        request = json.loads(lines.readline())
    if read_at_start(request["variables"]) != settings:
        return  # it goes on as an ordinary process
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # until the worker is ready
    if not (worker := os.fork()):
        proxy.close()
        os._exit(work(request, streams))
    handle = os.pidfd_open(worker)  # unlike its id, never another process's

    def pass_signals_on():
        with suppress(OSError):
            while number := proxy.recv(1):
                signal.pidfd_send_signal(handle, number[0])
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(handle, signal.SIGKILL)

    threading.Thread(target=pass_signals_on, daemon=True).start()
    with suppress(ConnectionError):
        proxy.sendall(b"%d\n" % worker)
    code = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    proxy.sendall(b"%d\n" % code)


def replay_on_the_cpu():
    from dgbench.training.replay import eligibility, trace

    eligibility.BACK_ENDS["cpu"], eligibility.FEWEST_STEPS = trace.StandIn, 0


def work(request, streams):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    try:
        if request["leads_a_session"]:
            os.setsid()
        os.chdir(request["folder"])
        os.environ.clear()
        os.environ.update(request["variables"])
        os.register_at_fork(after_in_child=partial(setattr, os, "getppid", os.getppid))
        os.getppid = psutil.Process(request["pid"]).ppid
        os.environ["TOY_PROXY"] = str(request["pid"])
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for number in request["ignored"]:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, request["blocked"])
        if os.environ.get("TOY_STAND_IN"):
            replay_on_the_cpu()
        sys.argv = request["command"]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        return ending.code if isinstance(ending.code, int) else int(ending.code is not None)
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
