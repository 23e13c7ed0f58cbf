"""Keeps the workers of one machine running. Each worker takes its own runs from the store."""

import math
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Protocol

from dgbench.launch.waits import Waits
from dgbench.store import Store
from dgbench.store.launches import Event, Launch
from dgbench.store.run_claims import Activity

_MOST_IDLE_EXITS_PER_SLOT = 3


@dataclass(frozen=True)
class Slot:
    """A place for one worker to run."""

    device: str
    gpu: str | None = None
    #: Whether other slots have the same GPU.
    is_shared: bool = False


def gpu_slots(device: str, gpus: Sequence[str], workers: int) -> list[Slot]:
    """Workers share the GPUs evenly."""
    assigned = [gpus[number % len(gpus)] for number in range(workers)]
    return [Slot(device, gpu, assigned.count(gpu) > 1) for gpu in assigned]


class Process(Protocol):
    name: str

    def is_alive(self) -> bool: ...

    def send_signal(self, number: int) -> None: ...


@dataclass
class _Member:
    process: Process
    slot: Slot
    run_ids: set[str] = field(default_factory=set)
    #: True if its exit does not suggest a problem with this machine.
    exit_is_harmless: bool = False
    kill_at: float = math.inf
    #: Whether it ran out of memory on a GPU that it shared.
    was_crowded: bool = False


class WorkerPool:
    def __init__(
        self, store: Store, launch: Launch, slots: Sequence[Slot], start: Callable[[Slot], Process]
    ) -> None:
        self._store, self._launch, self._start = store, launch, start
        self.free_slots = list(slots)
        self._members: list[_Member] = []
        #: How many workers in a row have exited without taking a run.
        self.idle_exits = 0
        self._most_idle_exits = _MOST_IDLE_EXITS_PER_SLOT * len(slots)

    def __len__(self) -> int:
        return len(self._members)

    @property
    def run_ids(self) -> set[str]:
        return {run_id for member in self._members for run_id in member.run_ids}

    def unclaimed(self, open_ids: Set[str], active: Mapping[str, Activity], waits: Waits) -> int:
        """Counts the open runs that could be claimed now, minus one for each idle worker."""
        taken = {run_id for run_id in active.keys() | self.run_ids if run_id in open_ids}
        idle = sum(not member.run_ids for member in self._members)
        return len(open_ids) - len(taken.union(waits.among(open_ids))) - idle

    def start_workers(self, number: int) -> None:
        for _ in range(min(number, len(self.free_slots))):
            self._members.append(_Member(self._start(self.free_slots[0]), self.free_slots[0]))
            del self.free_slots[0]

    def stop_workers(self, grace_seconds: float) -> None:
        """Asks the workers to save and exit, and kills any that outlast `grace_seconds`.

        A worker that is stuck in native code does not respond to the request.
        """
        for member in self._members:
            member.exit_is_harmless = True
            member.kill_at = min(member.kill_at, time.monotonic() + grace_seconds)
            member.process.send_signal(signal.SIGTERM)

    def poll(self) -> Iterator[Event]:
        """Yields the events since the last call."""
        for member in list(self._members):
            if time.monotonic() >= member.kill_at:
                member.process.send_signal(signal.SIGKILL)
            alive = member.process.is_alive()  # checked first, so that no event is missed
            for event in self._launch.new_events(member.process.name):
                if event.kind == "claimed":
                    member.run_ids.add(event.run_id)
                    member.exit_is_harmless, self.idle_exits = True, 0
                elif event.kind == "gave-up":
                    member.run_ids.clear()
                elif event.kind not in ("training", "notice"):
                    member.run_ids.discard(event.run_id)
                member.was_crowded |= event.kind == "crowded"
                yield event
            if not alive:
                yield from self._remove(member)

    def _remove(self, member: _Member) -> Iterator[Event]:
        self._members.remove(member)
        others = [*self.free_slots, *(each.slot for each in self._members)]
        if not member.was_crowded:
            self.free_slots.append(member.slot)
        elif all(slot.gpu != member.slot.gpu for slot in others):
            self.free_slots.append(replace(member.slot, is_shared=False))
        name = member.process.name
        # Needed on a file system without locks. Search by worker, because it may have died after
        # claiming a run but before reporting the claim.
        self._store.claims.expire_if(lambda by: (by.launch, by.worker) == (self._launch.key, name))
        log = ", ".join(map(str, self._launch.logs(name)))
        for run_id in sorted(member.run_ids):
            yield Event("died", run_id, text=f"its worker died; see {log}")
        if not member.exit_is_harmless:
            self.idle_exits += 1
            if self.idle_exits > self._most_idle_exits:
                yield Event("gave-up", text=f"workers keep ending without taking a run; see {log}")
