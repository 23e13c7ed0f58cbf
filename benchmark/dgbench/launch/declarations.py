"""When each comparison was declared, and how much of its answer was in the store by then."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime

from dgbench import names
from dgbench.planning.plan import Declared, Plan, Run
from dgbench.seeds import digest
from dgbench.store import Store
from dgbench.store.runs import FINISHED, State


def with_dates(plan: Plan, store: Store, warn: Callable[[str], None]) -> Plan:
    """It does not change the store: `prepare` saves the dates."""
    states = store.runs.states() if plan.declared else {}
    dated = tuple(_dated(each, plan, store, states) for each in plan.declared)
    for each in dated:
        if seen := each.trials_seen or each.resized_after:
            what = "is declared" if each.trials_seen else "gets other trials, candidates or looks"
            warn(
                f"{' against '.join(each.rows)} {what} after results of "
                f"{names.count(seen, 'trial')} existed, and its tables will say so"
            )
    return plan.model_copy(update={"declared": dated})


def _dated(new: Declared, plan: Plan, store: Store, states: Mapping[str, State]) -> Declared:
    runs = [list(plan.own_runs([label])) for label in new.rows]
    openings = (
        sorted(
            _opening(run) for run in row if not (run.spec.trial or run.candidate or run.extra_for)
        )
        for row in runs
    )
    criteria = plan.first_rule, plan.rules[plan.first_rule], plan.select_metric, plan.select
    question = digest([sorted(openings), criteria, plan.score_target])[:20]
    design = digest([question, sorted(run.id for row in runs for run in row), plan.looks])[:20]
    first, second = (_trials_seen(row, store, states) for row in runs)
    seen, now = len(first & second), datetime.now(UTC).isoformat(timespec="seconds")
    earlier = store.declarations.find(design) or store.declarations.find(question)
    if earlier and (seen or (earlier.design, earlier.among) == (design, new.among)):
        return earlier.model_copy(
            update={
                "rows": new.rows,
                "design": design,
                "resized_after": earlier.resized_after if earlier.design == design else seen,
                # Dropping another comparison after seeing the results must not loosen this test.
                "among": max(earlier.among, new.among),
            }
        )
    update = {"question": question, "design": design, "at": now, "trials_seen": seen}
    return new.model_copy(update=update)


def _trials_seen(row: Sequence[Run], store: Store, states: Mapping[str, State]) -> set[int]:
    """Other candidates give a refined row other runs, so those of stored sweeps count too."""
    finished = [run for run in row if states.get(run.id) in FINISHED]
    if refinement := row[0].algorithm.refinement:
        openings = set(map(_opening, row))
        for plan in store.sweeps.readable_plans():
            labels = {each.label for _, each in plan.rows() if each.refinement == refinement}
            ended = (run for run in plan.own_runs(labels) if states.get(run.id) in FINISHED)
            finished += [run for run in ended if _opening(run) in openings]
    return {run.spec.trial for run in finished}


def _opening(run: Run) -> str:
    """Its id or, for a refined run, one that does not depend on the number of candidates."""
    if not (refine := run.spec.refine):
        return run.id
    own = [part.model_dump() for part in (refine.metric, *refine.chain)], run.spec.hparams
    return digest([own, [each.id for each in run.parents if not each.candidate]])[:20]
