"""Training one run in this process, to try or debug it. Nothing is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import tomli_w

from dgbench import names
from dgbench.api.metric import HISTOGRAM_SUMS
from dgbench.caller import flag
from dgbench.errors import InputError
from dgbench.importing.run_source import source_of
from dgbench.planning.plan import Origin, Plan, Run
from dgbench.progress import SILENT, Reporter
from dgbench.selection import single_run, unanswered
from dgbench.selection.criteria import load_criteria
from dgbench.store import Store
from dgbench.store.results import UNTRAINED, Result
from dgbench.training.devices import choose_device
from dgbench.training.refining.parents import parents_with_weights
from dgbench.training.refining.refined_run import RefinedRun
from dgbench.training.run_builder import RunBuilder
from dgbench.workflow import lookup
from dgbench.workflow.plan import checked_plan


@dataclass(frozen=True)
class RunRequest:
    algorithm: str
    dataset: str
    targets: Sequence[str]
    trial: int = 0
    candidate: int = 0
    steps: int | None = None
    overrides: Sequence[str] = ()
    plugins: Sequence[Path] = ()


def plan_run(
    request: RunRequest, data_dir: str | None = None, reporter: Reporter = SILENT
) -> tuple[Plan, Run]:
    """The last trial and candidate of a sweep with these keys, so the run is that sweep's too."""
    keys = {
        "algorithms": [request.algorithm],
        "datasets": [request.dataset],
        "targets": [list(request.targets)],
        "trials": request.trial + 1,
        "candidates": request.candidate + 1,
        "plugins": list(map(str, request.plugins)),
    }
    text = tomli_w.dumps(keys | ({"steps": request.steps} if request.steps else {}))
    origin = Origin(name="run", text=text, overrides=tuple(request.overrides), data_dir=data_dir)
    plan = checked_plan(origin, reporter)
    dataset, trial = plan.datasets[0], plan.trials - 1
    algorithm, target = dataset.algorithms[0], dataset.targets[trial][0]
    sizes = [plan.datasets, dataset.algorithms, dataset.targets[trial]]
    if algorithm.grid_size > 1 or any(len(each) > 1 for each in sizes):
        raise InputError(f"these {flag('set')} values describe several runs; put them in a sweep")
    return plan, dataset.run(algorithm, trial, len(algorithm.settings[trial]) - 1, target.holdout())


def find_run(plan: Plan, run_id: str) -> Run:
    source_of(plan).require_launchable("its runs cannot be trained again")
    return lookup.run_with_id(plan, run_id)


def train_run(
    plan: Plan,
    run: Run,
    rule: str,
    metric: str | None,
    plugins: Sequence[Path] = (),
    device: str = "auto",
    reporter: Reporter = SILENT,
    store: Store | None = None,
) -> str:
    """Returns a sentence with the selected step and its score.

    A refined run takes its parents from `store`, and trains those that it lacks.
    """
    criteria = load_criteria(plan, [rule], metric, [*plugins, *plan.origin.given_classes()])
    [(rule, its_rule)] = criteria.rules.items()
    if single_run.needs_other_runs(criteria, run):
        raise InputError(f"{flag('rule', rule)} needs several runs; use it in a sweep")
    if criteria.needs.intersection(HISTOGRAM_SUMS):
        run = replace(run, spec=run.spec.model_copy(update={"score_histograms": True}))
    builder = RunBuilder(plan, choose_device(device))
    result = (
        _refine(builder, run, store, reporter) if run.parents else _train(builder, run, reporter)
    )
    if domains := names.listing(sorted(unanswered.domains(result))):
        outputs = "predictions" if run.dataset.is_regression else "logits"
        reporter.warn(f"the run gave NaN or infinite {outputs} on {domains}")
    if (selected := single_run.select_step(criteria, run, result)) is None:
        return "No checkpoint could be selected."
    score = single_run.target_score(criteria, run, plan.score_target, result, selected.step)
    oracle = ", an ORACLE" if its_rule.oracle else ""
    spelt, targets = run.dataset.spelt, "+".join(single_run.roles_in(run).targets)
    return (
        f"Selected step {selected.step} ({rule}{oracle}, score {spelt(selected.score)}): "
        f"{criteria.metric_name} on {targets} is {spelt(score)}"
    )


def _refine(builder: RunBuilder, run: Run, store: Store | None, reporter: Reporter) -> Result:
    reporter.tell(str(run))
    parents = parents_with_weights(run, builder, store, reporter)
    refined = RefinedRun(run, parents, builder, with_networks=True)
    while not refined.ended:
        refined.advance()
    return refined.result(builder.provenance(run))


def _train(builder: RunBuilder, run: Run, reporter: Reporter) -> Result:
    reporter.tell(f"{run}\n{names.assignments(run.spec.hparams)}")
    trainer = builder.trainer(run)
    while not trainer.ended:
        trainer.advance()
        if trainer.evaluated_steps[-1:] == [trainer.step] and not trainer.diverged:
            means = "".join(f"  {name} {mean:.4g}" for name, mean in trainer.log[-1].items())
            reporter.tell(f"step {trainer.step}/{run.spec.steps}{means}")
    if trainer.diverged:
        reporter.warn(f"the run diverged at step {trainer.step}")
    elif trainer.untrained:
        reporter.warn(f"the run {UNTRAINED}")
    if not trainer.diverged and trainer.step < run.spec.steps:
        reporter.tell(f"Patience ended the run at step {trainer.step}.")
    return trainer.result(builder.provenance(run))
