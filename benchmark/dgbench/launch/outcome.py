"""How a local or SLURM launch ended."""

from dataclasses import dataclass, field

from dgbench.store import Store
from dgbench.store.runs import State


@dataclass
class Outcome:
    ended: dict[str, State] = field(default_factory=dict)
    #: How many of the ended runs were trained, or refined, by a local launch's own workers.
    trained: int = 0
    refined: int = 0
    stopped: bool = False
    #: True if a signal to this process stopped the launch.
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
