"""The part of planning that needs the splits: whether refinements can use the validation rows."""

from collections.abc import Iterator

from dgbench.api.images import digests_taken_once
from dgbench.api.refinement import Refinement
from dgbench.errors import blaming, under_key
from dgbench.planning.chains import Chain, chain_of
from dgbench.planning.datasets import open_dataset
from dgbench.planning.plan import AlgorithmPlan, DatasetPlan, Plan, Run, holdouts
from dgbench.registry import Registry
from dgbench.training.data.run_splits import RunSplits
from dgbench.training.data.trial_data import TrialData
from dgbench.training.randomness import CPU
from dgbench.training.refining.rows import Parts, facts_of, refining_seed


@digests_taken_once()
def check_validation_rows(plan: Plan) -> None:
    """Shows each refinement that asks for it every set of rows that `fit` would be given."""
    if not any(row.refines for dataset in plan.datasets for row in dataset.algorithms):
        return
    registry = plan.registry()
    for planned in plan.datasets:
        if not (rows := list(_rows_that_ask(planned, registry))):
            continue
        cls = registry.load("dataset", planned.components[0].name)
        dataset = open_dataset(
            cls, cls.Options.model_validate(planned.options), plan.origin.data_dir
        )
        for trial, targets in enumerate(planned.targets):
            data = TrialData(dataset, trial, CPU)
            for row, chain in rows:
                for holdout in holdouts(targets):
                    _check(planned.run(row, trial, 0, holdout), chain, data)


def _rows_that_ask(
    dataset: DatasetPlan, registry: Registry
) -> Iterator[tuple[AlgorithmPlan, Chain]]:
    for row in dataset.algorithms:
        if row.refines:
            chain = chain_of(registry, [each.name for each in row.refines.chain])
            owners = (c for stage in chain.stages for c in stage.cls.__mro__ if c is not Refinement)
            if any("check_validation" in vars(each) for each in owners):
                yield row, chain


def _check(run: Run, chain: Chain, data: TrialData) -> None:
    spec = run.spec
    facts = facts_of(RunSplits(spec, data), with_units=chain.needs_weights)
    sets: list[tuple[str, Parts]] = [("its validation rows", facts.validation)]
    if chain.fits_on_validation:
        halves = facts.halves(refining_seed(spec))
        sets += [
            ("half of its validation rows, which is fitted to score the rest", h) for h in halves
        ]
    where = f"without {'+'.join(spec.held_out)}, in trial {spec.trial}"
    for which, parts in sets:
        for stage in chain.stages:
            subject = f"{run.algorithm.label} cannot run on {run.dataset.label} {where}"
            with under_key("algorithms"), blaming(f"{subject}: {stage.name}, on {which}"):
                stage.cls.check_validation(facts.labels_of(parts))
