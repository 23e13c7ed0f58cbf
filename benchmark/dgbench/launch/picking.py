"""The order in which a worker tries a plan's runs."""

import time
from collections.abc import Callable, Iterable, Iterator

from dgbench.planning.plan import Plan, Run
from dgbench.planning.shared_updates import Runs, trainings
from dgbench.store import Store
from dgbench.store.launches import Launch

_LOOK_BACK_SECONDS = 60.0


def unfinished(plan: Plan, store: Store, finish_begun: Callable[[], object]) -> Iterator[Runs]:
    """Yields the plan's unfinished runs in order, grouped by their updates.

    It lists the store once. Runs that other workers had claimed are yielded again from time to
    time, in case those workers dropped them.

    A refined run whose parents have not ended is put off, and may be left out. The worker that ends
    its last parent has yet to come to it, so no worker waits. `finish_begun` has to end the runs
    that this worker has taken and not yet ended.
    """
    ended_before = store.runs.states()

    def still_open(groups: Iterable[Runs]) -> Iterator[Runs]:
        for group in groups:
            if runs := tuple(run for run in group if not store.runs.state(run.id)):
                yield runs

    def is_ready(runs: Runs) -> bool:
        return all(store.runs.fresh_state(each.id) for each in reversed(runs[0].parents))

    offered: list[Runs] = []
    looked_back = time.monotonic()
    for runs in still_open(trainings(run for run in plan.runs() if run.id not in ended_before)):
        if time.monotonic() - looked_back >= _LOOK_BACK_SECONDS:
            offered = list(still_open(offered))
            yield from filter(is_ready, offered)
            looked_back = time.monotonic()
        offered.append(runs)
        if is_ready(runs):
            yield runs
    finish_begun()
    yield from filter(is_ready, still_open(runs for runs in offered if runs[0].parents))


def together_then_alone(runs: Runs, store: Store, launch: Launch) -> Iterator[Runs]:
    """Yields the group, then what is left of it, and at last each run that is still left.

    A run that has had a setback is trained alone, so that only the one that causes it fails.
    """

    def can_share(run: Run) -> bool:
        is_open = not store.runs.state(run.id)
        return is_open and not store.claims.count_setbacks(run.id, launch.key)

    if len(runs) == 1:
        yield runs
        return
    tried: Runs | None = None
    while len(together := tuple(filter(can_share, tried or runs))) > 1 and together != tried:
        yield (tried := together)
    yield from ((run,) for run in runs if is_free(run, store))


def is_free(run: Run, store: Store) -> bool:
    return not (store.runs.state(run.id) or store.claims.is_held(run.id))
