"""How far a launch is, and how it ended, wherever it runs."""

from dataclasses import dataclass, field

from dgbench.store import Store
from dgbench.store.runs import State


@dataclass(frozen=True)
class Progress:
    runs_ended: int
    runs: int
    running: int
    steps_done: int
    steps: int
    seconds_left: float | None
    #: What the SLURM jobs are doing, in words.
    jobs: str = ""


@dataclass
class Outcome:
    ended: dict[str, State] = field(default_factory=dict)
    #: How many of them a local launch's own workers trained.
    trained: int = 0
    stopped: bool = False
    #: Why the launch could not go on, if it could not.
    error: str | None = None


def store_fault(store: Store, error: Exception) -> Outcome:
    return Outcome(stopped=True, error=out_of_room(store) if store.is_full(error) else str(error))


def out_of_room(store: Store) -> str:
    return (
        f"the disk or quota of {store.root} is full. Results and checkpoints are intact; "
        "`dgbench store prune` may make room"
    )
