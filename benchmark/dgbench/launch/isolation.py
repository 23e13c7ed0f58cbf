"""Gives each run a clean process, in a sweep that has outside code.

A plugin may patch torch, keep state in its class or leak memory, and no other run may feel that.
Importing and loading anew for each run would be slow, so the processes form a tree of forks:

    the worker             has imported torch and the built-ins, and never runs outside code
      each dataset         has loaded one trial's data, or their frozen features, on the CPU
        each plugin        has imported the outside code that some rows use
          each run         trains, and ends; runs that make the same updates count as one
      small built-in runs  are trained side by side, on a GPU, with no outside code near them

A process that cannot be forked any more, as on macOS or once a plugin has used the GPU, trains one
run itself and is then replaced.
"""

import os
import sys
from collections.abc import Callable, Hashable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache as once
from functools import cached_property, partial
from typing import Self

import torch

from dgbench.launch.forks import Fork, ForkDiedError, Next, succeeds_in_a_fork
from dgbench.planning.plan import Run
from dgbench.planning.shared_updates import Runs
from dgbench.training import devices
from dgbench.training.run_builder import INPUT_ROLES, RunBuilder

#: Calls a function, and turns an error that ends the worker into `END_WORKER`.
Guard = Callable[[Callable[[], Next]], Next]


@dataclass(frozen=True)
class _Level:
    #: Runs with the same key share a process, until one comes with another version.
    key: Callable[[Run], Hashable]
    prepare: Callable[[Run], object] = lambda _: None
    version: Callable[[Run], Hashable] = lambda _: None


class Isolation:
    """One process of the tree. Call `train` for each run, and then `close`."""

    def __init__(
        self,
        device: torch.device,
        train_here: Callable[[Runs], Next],
        guard: Guard,
        levels: Sequence[_Level],
    ) -> None:
        self._device, self._train_here, self._guard = device, train_here, guard
        self._levels = levels
        self._forks: dict[Hashable, tuple[Hashable, Fork[Runs, Next]]] = {}

    @classmethod
    def of_worker(
        cls, builder: RunBuilder, train_here: Callable[[Runs], Next], guard: Guard
    ) -> Self:
        torch.set_num_threads(1)  # each run sets its own
        levels = [
            _Level(_data_of, partial(_load_data, builder), lambda run: run.spec.trial),
            _Level(_outside_plugins, builder.plugins.provenance),
            _Level(lambda _: None),  # `train_here` asks to be replaced once it has trained
        ]
        return cls(builder.device, train_here, guard, levels)

    def train(self, runs: Runs) -> Next:
        if not (self._levels and self.can_fork):
            return self._train_here(runs)
        level, run = self._levels[0], runs[0]  # they all have the same data and outside plugins
        key, version = level.key(run), level.version(run)
        if key in self._forks and self._forks[key][0] != version:
            self._forks.pop(key)[1].close()
        if key not in self._forks:
            self._forks[key] = version, self._fork(level, run)
        try:
            done = self._forks[key][1](runs)
        except ForkDiedError as death:
            # The run's claim is in the worker's name, so it is free only when the worker has died.
            if len(self._levels) == 1:
                print(f"{run}: its process {death}", file=sys.stderr, flush=True)
            os._exit(1)
        if done != Next.BE_REPLACED:
            return done
        self._forks.pop(key)[1].close()
        return Next.GO_ON

    def train_built_ins(self, train: Callable[[], Next]) -> Next:
        """Calls `train` in a fork of its own. It needs `can_fork`."""
        with closing(Fork[None, Next](lambda _: self._guard(train))) as fork:
            try:
                return fork(None)
            except ForkDiedError as death:
                print(f"the process of its built-in runs {death}", file=sys.stderr, flush=True)
                os._exit(1)

    def close(self) -> None:
        while self._forks:
            self._forks.popitem()[1][1].close()

    def _fork(self, level: _Level, first_run: Run) -> Fork[Runs, Next]:
        below = Isolation(self._device, self._train_here, self._guard, self._levels[1:])
        prepare = once(lambda: level.prepare(first_run))

        def train(runs: Runs) -> Next:
            prepare()
            return below.train(runs)

        return Fork(lambda runs: self._guard(partial(train, runs)), below.close)

    @cached_property
    def can_fork(self) -> bool:
        """Neither OpenMP's threads nor an initialised GPU survive a fork."""
        if sys.platform != "linux" or torch.get_num_threads() > 1:
            return False
        check = partial(devices.check_works, self._device)
        return self._device.type == "cpu" or succeeds_in_a_fork(check)


def _data_of(run: Run) -> Hashable:
    return run.data_key, run.needs_data


def _load_data(builder: RunBuilder, run: Run) -> None:
    def fill_caches() -> None:
        devices.configure(builder.device, builder.plan.threads)
        builder.load_data(run, builder.device)

    builder.plugins.load(run, INPUT_ROLES)
    if not run.needs_data:
        return
    is_faster_in_a_fork = builder.device.type != "cpu" or builder.plan.threads > 1
    if (run.spec.frozen or run.spec.image_cache) and is_faster_in_a_fork:
        succeeds_in_a_fork(fill_caches)
    with suppress(Exception, SystemExit):  # the run meets the same error, and records it
        builder.load_data(run, torch.device("cpu"))


def _outside_plugins(run: Run) -> Hashable:
    """A plan from before plugins were recorded does not say which those are."""
    code = run.algorithm.code
    return run.algorithm.label if code is None else tuple(each.plugin for each in code)
