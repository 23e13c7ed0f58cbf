"""When each comparison was declared, and how much of its answer was in the store by then."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from dgbench import names
from dgbench.planning.plan import Declared, Plan
from dgbench.seeds import digest
from dgbench.store import Store
from dgbench.store.runs import FINISHED, State


def with_dates(plan: Plan, store: Store, warn: Callable[[str], None]) -> Plan:
    """It does not change the store: `prepare` saves the dates."""
    states = store.runs.states() if plan.declared else {}
    dated = tuple(_dated(each, plan, store, states) for each in plan.declared)
    for each in dated:
        if each.trials_seen:
            warn(
                f"{' against '.join(each.rows)} is declared after results of "
                f"{names.count(each.trials_seen, 'trial')} existed, and its tables will say so"
            )
    return plan.model_copy(update={"declared": dated})


def _dated(new: Declared, plan: Plan, store: Store, states: Mapping[str, State]) -> Declared:
    """A comparison keeps its date for as long as its runs, its looks and its criteria stay."""
    runs = [list(plan.only([label]).runs()) for label in new.rows]
    ids = sorted(sorted(run.id for run in row) for row in runs)
    criteria = plan.first_rule, plan.rules[plan.first_rule], plan.select_metric, plan.select
    key = digest([ids, plan.looks, criteria, plan.score_target])[:20]
    first, second = ({r.spec.trial for r in row if states.get(r.id) in FINISHED} for row in runs)
    seen, earlier = len(first & second), store.declarations.find(key)
    if earlier and (seen or earlier.among == new.among):
        # Dropping another comparison after seeing the results must not loosen this one's test.
        return earlier.model_copy(update={"rows": new.rows, "among": max(earlier.among, new.among)})
    now = datetime.now(UTC).isoformat(timespec="seconds")
    return new.model_copy(update={"key": key, "at": now, "trials_seen": seen})
