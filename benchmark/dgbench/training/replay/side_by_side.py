"""Several small runs in one process. They take turns on the host, while the GPU works on all."""

import gc
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import torch

from dgbench.planning.plan import DataKey, Run
from dgbench.training.replay import eligibility
from dgbench.training.replay.lanes import Lane, checked_lanes
from dgbench.training.run_builder import RunBuilder
from dgbench.training.trainer import Trainer

#: A run joins while the others' steps, and their trials' data, take fewer bytes. One step of this
#: size keeps an H100 busy, so more would only wait.
MOST_BYTES = 2**28
#: Long enough to make the change of lanes cheap, and too short for a stream to run out of work.
_TURN_SECONDS = 0.002


def is_small(builder: RunBuilder, run: Run) -> bool:
    """Whether it trains a network that can be replayed, with only built-in code."""
    spec = run.spec
    if run.algorithm.code != () or run.parents or spec.compile or not spec.backbone:
        return False
    return eligibility.is_replayable(builder.registry.load("backbone", spec.backbone.name))


@dataclass(eq=False)
class _Seated:
    run: Run
    lane: Lane
    #: Yields the trainer after each step.
    steps: Iterator[Trainer]
    trainer: Trainer | None = None


class SideBySide:
    """Call `make_room` and `add` for each run that it `suits`, and `finish` before any other."""

    def __init__(self, builder: RunBuilder, warn: Callable[[str], None]) -> None:
        self._builder, self._warn = builder, warn
        self._seated: list[_Seated] = []
        #: The size of one trial of each dataset that it has seen, except image files.
        self._data_bytes: dict[DataKey, int] = {}

    def __len__(self) -> int:
        return len(self._seated)

    def suits(self, run: Run) -> bool:
        """It does not use the device, so the process can still be forked."""
        builder, plan = self._builder, self._builder.plan
        back_end = eligibility.back_end_for(run.spec, builder.device, plan.replay)
        return plan.may_share_workers and not isinstance(back_end, str) and is_small(builder, run)

    def make_room(self, run: Run) -> None:
        while self._seated and not self._has_room_for(run):
            self.take_turns()

    def add(self, run: Run, steps: Iterator[Trainer]) -> None:
        if not self._lanes:
            for _ in steps:
                pass
            gc.collect()
            return
        taken = [each.lane for each in self._seated]
        lane = next(each for each in self._lanes if each not in taken)
        lane.wait_for_all()
        self._seated.append(seated := _Seated(run, lane, steps))
        self._take_turn(seated)
        if seated.trainer and isinstance(inputs := seated.trainer.data.x, torch.Tensor):
            self._data_bytes[run.data_key] = inputs.nbytes

    def finish(self) -> None:
        while self._seated:
            self.take_turns()

    @cached_property
    def _lanes(self) -> list[Lane]:
        """Empty if they fail their check."""
        count, device = self._builder.plan.runs_per_worker, self._builder.device
        lanes = checked_lanes(count, device, eligibility.BACK_ENDS[device.type])
        if isinstance(lanes, str):
            self._warn(f"each worker trains one run at a time, which is slower: {lanes}")
            return []
        return lanes

    def _has_room_for(self, run: Run) -> bool:
        """A run that is not being replayed keeps the host busy, so nothing would be gained.

        Data that this process has not seen may be large, and take minutes to load.
        """
        steps = [each.trainer.replayer.step_bytes if each.trainer else 0 for each in self._seated]
        runs = [run, *(each.run for each in self._seated)]
        trials = Counter(key for key, _ in {(each.data_key, each.spec.trial) for each in runs})
        if len(steps) == len(self._lanes) or not all(steps) or trials.keys() - self._data_bytes:
            return False
        # A worker holds one trial of each dataset anyway.
        copies = sum(self._data_bytes[key] * (count - 1) for key, count in trials.items())
        return sum(steps) + copies < MOST_BYTES

    def take_turns(self) -> None:
        for each in list(self._seated):
            self._take_turn(each)

    def _take_turn(self, seated: _Seated) -> None:
        end = time.perf_counter() + _TURN_SECONDS
        with seated.lane.entered():
            while trainer := next(seated.steps, None):
                seated.trainer = trainer
                trainer.runs_at_once = max(trainer.runs_at_once, len(self))
                if time.perf_counter() >= end:
                    return
        seated.lane.wait_for_all()
        self._seated.remove(seated)
        seated.trainer = None
        gc.collect()  # otherwise reference cycles keep its graphs
