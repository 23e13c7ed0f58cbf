"""A run's kept predictions, as a table with a line for each example."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dgbench import names
from dgbench.errors import InputError
from dgbench.importing.run_source import source_of
from dgbench.planning.plan import Plan, Run
from dgbench.selection import single_run
from dgbench.store import Store
from dgbench.store.kept import NotKeptError
from dgbench.store.predictions import Predictions
from dgbench.store.results import Result
from dgbench.workflow import lookup


def read_predictions(
    plan: Plan,
    store: Store,
    run_id: str,
    step: int | None = None,
    logits: bool = False,
    plugins: Sequence[Path | type] = (),
) -> pd.DataFrame:
    """By default, at the step that the sweep's rule selects in this run."""
    source_of(plan).require_counts("a table of predictions")
    run = lookup.run_with_id(plan, run_id)
    if logits and run.dataset.is_regression:
        raise InputError("a regression has no logits; its output is `prediction`", "logits")
    result = lookup.result_of(run, store)
    kept = kept_predictions(plan, store, run, result)
    if step is None:
        criteria = single_run.criteria_for(plan, run, plugins=plugins)
        step = single_run.required_step(criteria, run, result)
    single_run.check_step(step, result)
    try:
        frame = _frame(run, kept, step, logits)
    except (ValueError, IndexError) as error:
        raise NotKeptError(f"the predictions of run {run.id} do not fit it ({error})") from error
    frame.attrs = {"run": run.id, "step": step}
    return frame


def kept_predictions(plan: Plan, store: Store, run: Run, result: Result) -> Predictions:
    """Raises NotKeptError, with the way to get them."""
    try:
        return store.kept.predictions(run.id, result)
    except NotKeptError as error:
        if plan.merged:
            advice = "A pack has them only if it was made with `--kept predictions`"
        elif "predictions" in run.asked_files:
            advice = f"Launch {plan.origin.name} again to make them"
        else:
            advice = f'Launch {plan.origin.name} with keep = ["predictions"] to make them'
        raise NotKeptError(f"{error.problem}. {advice}") from error


def _frame(run: Run, kept: Predictions, step: int, with_logits: bool) -> pd.DataFrame:
    classes, groups = (
        np.array(list(each), object) for each in (run.dataset.classes, run.dataset.class_groups)
    )
    coarse = run.spec.hierarchy.coarse_domains if run.spec.hierarchy else ()
    examples, by_split, parts = kept.names(), kept.logits_at(step), []
    for (domain, split), each in sorted(
        kept.splits.items(), key=lambda item: (run.dataset.domains.index(item[0][0]), item[0][1])
    ):
        logits = by_split[domain, split].astype(np.float64)
        if logits.shape[1] != len(classes):
            raise ValueError(f"they have {names.count(logits.shape[1], 'column')}")
        columns: dict[str, Any] = {"domain": domain, "split": split}
        columns["example"] = examples[domain, split]
        if run.dataset.is_regression:
            predicted = np.where(np.isfinite(logits[:, 0]), logits[:, 0], np.nan)
            columns |= {"label": each.labels, "prediction": predicted}
        else:
            columns["label"] = (groups if domain in coarse else classes)[each.labels]
            columns |= _of_classes(logits, classes, with_logits)
        parts.append(pd.DataFrame(columns).take(each.positions.argsort()))
    return pd.concat(parts, ignore_index=True)


def _of_classes(
    logits: NDArray[np.float64], classes: NDArray[Any], with_logits: bool
) -> dict[str, Any]:
    p = _softmax(logits)
    return {
        "prediction": np.where(np.isnan(p).any(axis=1), None, classes[logits.argmax(axis=1)]),
        **{f"p_{name}": p[:, i] for i, name in enumerate(classes)},
        **{f"logit_{name}": logits[:, i] for i, name in enumerate(classes) if with_logits},
    }


def _softmax(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    """NaN for an example with no prediction: one with NaN, +∞ or only −∞."""
    with np.errstate(invalid="ignore"):
        powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))
