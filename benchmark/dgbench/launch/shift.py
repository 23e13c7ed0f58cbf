"""A worker's way through a plan. It trains each run here, beside others, or in a fork."""

import gc
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dgbench.launch import claiming
from dgbench.launch.forks import Next, SharedFlag
from dgbench.launch.isolation import Isolation
from dgbench.launch.picking import is_free, together_then_alone, unfinished
from dgbench.planning.shared_updates import Runs
from dgbench.store import Store
from dgbench.store.launches import Event, Launch
from dgbench.store.lease import Holder
from dgbench.store.owed import as_seen_by
from dgbench.training.attempt import Attempt, Claimed
from dgbench.training.refining.attempt import RefiningAttempt
from dgbench.training.replay.side_by_side import SideBySide
from dgbench.training.run_builder import RunBuilder
from dgbench.training.trainer import Trainer

if TYPE_CHECKING:
    from dgbench.launch.worker import Worker

_MOST_PUT_OFF = 64


class Shift:
    """Small runs and the others cannot be trained at the same time, and a plan mixes them.

    So one kind is put off for a while, to let small runs meet. In a sweep with outside code, these
    are the small runs, which then go to one fork. Otherwise they are the others.
    """

    def __init__(
        self, worker: "Worker", launch: Launch, builder: RunBuilder, stop: SharedFlag
    ) -> None:
        self._worker, self._launch, self._builder, self._stop = worker, launch, builder, stop
        self._plan = builder.plan
        self._store = as_seen_by(self._plan, Store(worker.store_root))
        self._holder = Holder.this_process(launch.key, worker.name, worker.job)
        self._side_by_side = SideBySide(builder, self._warn)
        self._isolation: Isolation | None = None
        #: By the id of each one's first run.
        self._put_off: dict[str, Runs] = {}
        #: How many small runs it has come to, since it last caught up with those.
        self._small_since = 0
        #: What this process can do once its runs have ended.
        self._next = Next.GO_ON

    def work(self) -> None:
        with ExitStack() as held:
            if self._plan.has_outside_code:
                isolation = Isolation.of_worker(self._builder, self._train_here, self._guarded)
                self._isolation = held.enter_context(closing(isolation))
            for group in unfinished(self._plan, self._store, self._finish_begun):
                if self._is_over:
                    break
                if self._is_time_to_catch_up(group[0].spec.trial):
                    self._catch_up()
                self._take(group)
            self._finish_begun()

    def _take(self, group: Runs) -> None:
        is_small = self._may_have_neighbours(group)
        self._small_since += is_small
        if is_small and not self._isolation:
            self._begin(group)
        elif is_small or self._side_by_side:
            self._put_off[group[0].id] = group
        else:
            self._train_alone(group)

    def _is_time_to_catch_up(self, trial: int) -> bool:
        """Between trials, so that an unfinished sweep soon has whole ones, as a look needs."""
        first = min((group[0].spec.trial for group in self._put_off.values()), default=trial)
        return (
            len(self._put_off) >= _MOST_PUT_OFF
            or any(first < look <= trial for look in self._plan.looks)
            or (first < trial and self._small_since >= self._plan.runs_per_worker)
        )

    def _catch_up(self) -> None:
        groups = list(filter(self._has_free_runs, self._put_off.values()))
        self._put_off, self._small_since = {}, 0
        if not self._isolation:
            for group in groups:
                self._train_alone(group)
        elif groups and not self._is_over:
            self._next = self._isolation.train_built_ins(partial(self._train_together, groups))

    def _finish_begun(self) -> None:
        self._catch_up()
        self._side_by_side.finish()

    @property
    def _is_over(self) -> bool:
        return self._stop.is_set() or self._next != Next.GO_ON

    def _may_have_neighbours(self, group: Runs) -> bool:
        """A run that has had a setback has none, so that only the one that causes it fails."""
        setbacks = partial(self._store.claims.count_setbacks, launch=self._launch.key)
        return (
            all(map(self._side_by_side.suits, group))
            and not any(setbacks(run.id) for run in group)
            and (not self._isolation or self._isolation.can_fork)
        )

    def _has_free_runs(self, group: Runs) -> bool:
        return any(is_free(run, self._store) for run in group)

    def _train_alone(self, group: Runs) -> None:
        self._side_by_side.finish()
        train = self._isolation.train if self._isolation else self._train_here
        for runs in together_then_alone(group, self._store, self._launch):
            if self._is_over:
                break
            self._next = train(runs)
            gc.collect()  # otherwise reference cycles keep old tensors for hundreds of runs

    def _train_here(self, runs: Runs) -> Next:
        for _ in self._steps(runs, has_neighbours=False):
            pass
        return self._next

    def _begin(self, group: Runs) -> None:
        def steps() -> Iterator[Trainer]:
            # Not raised, so that the neighbours can save when the launch asks them to.
            with self._worker.giving_up_on_errors(self._launch):
                for runs in together_then_alone(group, self._store, self._launch):
                    if not self._is_over:
                        yield from self._steps(runs, has_neighbours=True)
                return
            self._next = Next.END_WORKER

        if self._is_over or not self._has_free_runs(group):
            return
        self._side_by_side.make_room(group[0])
        # Another worker may have had it meanwhile, and died.
        if not self._is_over and self._has_free_runs(group) and self._may_have_neighbours(group):
            self._side_by_side.add(group[0], steps())

    def _train_together(self, groups: Sequence[Runs]) -> Next:
        for group in groups:
            self._begin(group)
        self._side_by_side.finish()
        return self._next

    def _steps(self, runs: Runs, has_neighbours: bool) -> Iterator[Trainer]:
        """Trains the runs as one in this process, except those that another worker has."""
        worker, builder, by_id = self._worker, self._builder, {run.id: run for run in runs}

        def emit(event: Event) -> None:
            run, step = by_id[event.run_id], f" at step {event.step}" if event.step else ""
            self._launch.emit(worker.name, event)
            print(f"{time.strftime('%F %T')} {run}: {event.kind}{step} {event.text}".strip())

        with ExitStack() as held:
            if not (claimed := self._claim(runs, held, emit)):
                return
            make = partial(RefiningAttempt, self._store) if runs[0].parents else Attempt
            settings = worker.report_seconds, worker.shares_gpu, has_neighbours
            attempt = make(claimed, builder, emit, self._stop.is_set, *settings)
            yield from attempt.steps()
        # A process cannot recover from a CUDA error.
        is_spoilt = attempt.met_an_error and builder.device.type == "cuda"
        if attempt.was_crowded:
            self._next = Next.END_WORKER
        elif is_spoilt or (self._isolation and not has_neighbours):
            self._next = Next.BE_REPLACED

    def _claim(self, runs: Runs, held: ExitStack, emit: Callable[[Event], None]) -> list[Claimed]:
        store, launch, turn_file = self._store, self._launch, self._worker.turn_file
        if turn_file and claiming.is_last_chance(runs[0], store, launch):
            held.enter_context(claiming.taking_turns(Path(turn_file), self._stop))
        claimed = []
        for run, claim in claiming.claim_each(runs, store, self._holder, self._stop):
            held.enter_context(claim)
            if store.runs.fresh_state(run.id):  # it ended just before it was claimed
                continue
            for plugin in self._builder.plugins.edited(run):
                self._warn(
                    f"the source of {plugin} has changed since the launch; the new code is used"
                )
            emit(Event("claimed", run.id))
            if ending := claiming.fail_if_too_many_setbacks(claim, launch):
                emit(ending)
            else:
                claimed.append(Claimed(run, claim))
        return claimed

    def _guarded(self, function: Callable[[], Next]) -> Next:
        with self._worker.giving_up_on_errors(self._launch):
            return function()
        return Next.END_WORKER

    def _warn(self, text: str) -> None:
        self._launch.emit(self._worker.name, Event("notice", text=text))
