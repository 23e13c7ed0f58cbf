"""One worker's attempt at a refined run. Its checkpoint holds the splits that it has predicted."""

import io
import time
import traceback
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from dgbench.store import Store, lineage
from dgbench.store.launches import Event
from dgbench.store.results import Failure, Result
from dgbench.store.runs import FINISHED
from dgbench.training.attempt import Attempt
from dgbench.training.refining.parents import stored_parent
from dgbench.training.refining.refined_run import RefinedRun
from dgbench.training.trainer import Trainer


class _StoppedError(BaseException):
    """Not an `Exception`, so that it passes through a plugin's own handlers."""


class RefiningAttempt(Attempt):
    def __init__(self, store: Store, *others: Any) -> None:
        super().__init__(*others)
        self._store = store

    def _train(self) -> Iterator[Trainer]:
        self._refine()
        yield from ()  # it has no steps

    def _refine(self) -> None:
        run, claim, builder, store = self._run, self._claim, self._builder, self._store
        if (results := self._parents_results()) is None:
            return
        assert run.spec.refine
        _, metric = builder.chain(run)
        parents = [
            stored_parent(each, results[each.id], store.kept, run.spec.refine.metric.name, metric)
            for each in run.parents
        ]
        checksums = {run_id: lineage.checksum(each) for run_id, each in results.items()}
        refined = RefinedRun(run, parents, builder, before_each_batch=self._stop_if_asked)
        self._go_on_from_checkpoint(refined, checksums)
        claim.report_step(0)
        saved, before = time.monotonic(), len(refined.logits)
        try:
            while not refined.ended:
                if time.monotonic() - saved >= builder.plan.checkpoint_seconds:
                    self._save_splits(refined, checksums, before)
                    saved = time.monotonic()
                refined.advance()
        except _StoppedError:
            if not self._save_splits(refined, checksums, before):
                claim.add_setback("it was stopped before it had predicted a split")
            self._end_all("left", f"saved after {len(refined.logits)} of its splits")
            return
        result = refined.result(builder.provenance(run) | {lineage.PARENTS: checksums})
        claim.finish(result, refined.files(self._wishes[run.id]))
        text = "" if result.steps else "as did all its parents, before their first checkpoint"
        self._end(Event(result.state, run.id, text=text))

    def _parents_results(self) -> dict[str, Result] | None:
        """None if a parent has no result. The attempt has then ended."""
        run, runs = self._run, self._store.runs
        states = [runs.fresh_state(each.id) for each in run.parents]
        if "failed" in states:
            error = f"a run of {run.algorithm.trained.label}, which it refines, has failed"
            self._claim.fail(Failure(error=error, traceback=error, provenance={}))
            self._end(Event("failed", run.id, text=error))
            return None
        results = {each.id: result for each in run.parents if (result := runs.result(each.id))}
        if len(results) < len(run.parents) or not set(states) <= set(FINISHED):
            self._end_all("left", "it waits for a parent that is being trained again")
            return None
        return results

    def _stop_if_asked(self) -> None:
        if self._should_stop():
            raise _StoppedError

    def _save_splits(self, refined: RefinedRun, checksums: Mapping[str, str], before: int) -> bool:
        """False if it has no more splits than it had before."""
        if len(refined.logits) == before:
            return False
        state = self._builder.plugins.provenance(self._run) | {lineage.PARENTS: dict(checksums)}
        state |= {"logits": list(refined.logits.values()), "seconds": refined.seconds}
        with self._claim.writing_checkpoint() as file:
            torch.save(state, content := io.BytesIO())
            file.write(content.getbuffer())
        self._claim.clear_setbacks()
        return True

    def _go_on_from_checkpoint(self, refined: RefinedRun, checksums: Mapping[str, str]) -> None:
        if not self._claim.checkpoint.exists():
            return
        content = io.BytesIO(self._claim.checkpoint.read_bytes())  # a read error is not damage
        try:
            if damaged := zipfile.ZipFile(content).testzip():
                raise ValueError(f"its {damaged} is damaged")
            content.seek(0)
            state = torch.load(content, weights_only=True)
            if not lineage.differs(state, checksums):
                self._builder.plugins.continue_from(self._run, state)
                refined.logits = dict(zip(refined.splits, state["logits"], strict=False))
                refined.seconds += state["seconds"]
        except Exception:
            traceback.print_exc()
            self._claim.drop_checkpoint()
