"""How a launch ended, wherever it ran."""

from dataclasses import dataclass, field

from dgbench.store import Store
from dgbench.store.runs import State


@dataclass
class Outcome:
    ended: dict[str, State] = field(default_factory=dict)
    #: How many of them a local launch's own workers trained.
    trained: int = 0
    stopped: bool = False
    #: Whether a signal to this process is what stopped it.
    interrupted: bool = False
    #: Why the launch could not go on, if it could not.
    error: str | None = None


def store_fault(store: Store, error: Exception) -> Outcome:
    return Outcome(stopped=True, error=out_of_room(store) if store.is_full(error) else str(error))


def out_of_room(store: Store) -> str:
    return (
        f"the disk or quota of {store.root} is full. Results and checkpoints are intact; "
        "`dgbench store prune` may make room"
    )
