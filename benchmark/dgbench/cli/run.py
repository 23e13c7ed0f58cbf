"""`dgbench run`."""

import json
import sys
import traceback
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dgbench.cli import options
from dgbench.errors import InputError

if TYPE_CHECKING:
    from dgbench.planning.plan import Plan, Run
    from dgbench.selection.criteria import Criteria
    from dgbench.store import Store
    from dgbench.store.results import Result


@click.command()
@click.option("--algorithm", "-a", help="With --dataset and --target: what to train.")
@click.option("--dataset", "-d")
@click.option("--target", "-t", "targets", multiple=True, help="Repeat it to hold out several.")
@click.option("--trial", type=click.IntRange(0), default=0, show_default=True)
@click.option("--candidate", type=click.IntRange(0), default=0, help="0 is the defaults.")
@click.option("--steps", type=click.IntRange(1), help="[default: the dataset's]")
@options.overrides
@options.plugin_files
@click.option("--sweep", help="With --id: repeat one run of a launched sweep.")
@click.option("--id", "run_id", help="A run's id, or the start of it.")
@click.option("--rule", default="training-domain", show_default=True, help="What picks the step.")
@click.option("--metric", default="accuracy", show_default=True, help="What to report.")
@click.option(
    "--pdb", "debug", is_flag=True, help="Open the debugger where an exception is raised."
)
@options.device
@options.folders
def run(
    algorithm: str | None,
    dataset: str | None,
    targets: tuple[str, ...],
    trial: int,
    candidate: int,
    steps: int | None,
    overrides: tuple[str, ...],
    plugin_files: tuple[Path, ...],
    sweep: str | None,
    run_id: str | None,
    rule: str,
    metric: str,
    debug: bool,
    device: str,
    store: "Store",
    data_dir: str | None,
) -> None:
    """Train one run in the foreground, and print its selected step and score.

    It is for trying and debugging: it always trains, and stores nothing.

    \b
    dgbench run -a AFLAC -d BMNISTR-1 -t M0 --steps 300 --set hparams.gamma=10
    dgbench run --sweep my-sweep --id 3fa9 --pdb
    """
    from dgbench.api.metric import HISTOGRAM_SUMS
    from dgbench.cli import lookup
    from dgbench.selection.criteria import load_criteria

    described = algorithm or dataset or targets or trial or candidate or steps or overrides
    try:
        if sweep and run_id and not described:
            plan = lookup.launched_plan(sweep, store)
            if data_dir:
                origin = plan.origin.model_copy(update={"data_dir": data_dir})
                plan = plan.model_copy(update={"origin": origin})
            chosen = lookup.find_run(plan, run_id)
        elif algorithm and dataset and targets and not (sweep or run_id):
            keys = {
                "algorithms": [algorithm],
                "datasets": [dataset],
                "targets": [targets],
                "trials": trial + 1,
                "candidates": candidate + 1,
                "plugins": [str(file) for file in plugin_files],
            }
            plan, chosen = _plan_one(
                keys | ({"steps": steps} if steps else {}), overrides, data_dir
            )
        else:
            raise click.UsageError(
                "give either --algorithm, --dataset and --target, or else only --sweep and --id"
            )
        criteria = load_criteria(plan, [rule], metric, plugin_files)
        _refuse_extra_runs(criteria, chosen)
        if criteria.needs.intersection(HISTOGRAM_SUMS):
            chosen = replace(chosen, spec=chosen.spec.model_copy(update={"score_histograms": True}))
        _echo_selection(plan, criteria, chosen, _train(plan, chosen, device))
    except Exception as error:
        crash = error.__cause__ if isinstance(error, InputError | click.UsageError) else error
        if not debug or crash is None:
            raise
        import pdb

        traceback.print_exception(crash)
        pdb.post_mortem(crash.__traceback__)
        sys.exit(1)


def _plan_one(
    keys: dict[str, object], overrides: tuple[str, ...], data_dir: str | None
) -> tuple["Plan", "Run"]:
    """The last trial and candidate of a sweep with these keys, so the run is that sweep's too."""
    from dgbench.planning.plan import Origin
    from dgbench.planning.planner import make_plan

    text = "\n".join(f"{key} = {json.dumps(v, ensure_ascii=False)}" for key, v in keys.items())
    origin = Origin(name="run", text=text, overrides=overrides, data_dir=data_dir)
    plan = make_plan(origin, options.warn)
    dataset, trial = plan.datasets[0], plan.trials - 1
    algorithm, target = dataset.algorithms[0], dataset.targets[trial][0]
    sizes = [plan.datasets, dataset.algorithms, dataset.targets[trial]]
    if algorithm.grid_size > 1 or any(len(each) > 1 for each in sizes):
        raise InputError("these --set values describe several runs; put them in a sweep")
    return plan, dataset.run(algorithm, trial, plan.candidates - 1, target.holdout())


def _refuse_extra_runs(criteria: "Criteria", chosen: "Run") -> None:
    for name, rule in criteria.rules.items():
        if rule.extra_runs(chosen.dataset.roles(chosen.spec.held_out)):
            raise InputError(f"--rule {name} needs several runs; use it in a sweep")


def _train(plan: "Plan", chosen: "Run", device: str) -> "Result":
    from dgbench.store.results import UNTRAINED
    from dgbench.training.devices import choose_device
    from dgbench.training.run_builder import RunBuilder

    builder = RunBuilder(plan, choose_device(device))
    options.tell(f"{chosen}\n{options.settings_line(chosen.spec.hparams)}")
    trainer = builder.trainer(chosen)
    while not trainer.ended:
        trainer.advance()
        if trainer.evaluated_steps[-1:] == [trainer.step] and not trainer.diverged:
            means = "".join(f"  {name} {mean:.4g}" for name, mean in trainer.log[-1].items())
            options.tell(f"step {trainer.step}/{chosen.spec.steps}{means}")
    if trainer.diverged:
        options.warn(f"the run diverged at step {trainer.step}")
    elif trainer.untrained:
        options.warn(f"the run {UNTRAINED}")
    return trainer.result(builder.provenance(chosen))


def _echo_selection(plan: "Plan", criteria: "Criteria", chosen: "Run", result: "Result") -> None:
    from dgbench.selection import views

    result = views.completed(result, criteria.needs)
    [(name, rule)] = criteria.rules.items()
    coarse = chosen.spec.hierarchy.coarse_domains if chosen.spec.hierarchy else ()
    targets = tuple(domain for domain in chosen.spec.held_out if domain not in coarse)
    roles = replace(chosen.dataset.roles(chosen.spec.held_out), targets=targets)
    scores = views.selection_scores(name, criteria, chosen.spec.hparams, roles, result, {})
    winner = rule.choose([scores])
    if winner is None:
        click.echo("No checkpoint could be selected.")
        return
    step = winner[1]
    score = views.target_scores(criteria, targets, plan.score_target, result)[step]
    oracle = ", an ORACLE" if rule.oracle else ""
    click.echo(
        f"Selected step {step} ({name}{oracle}, score {scores[step]:.4f}): "
        f"{criteria.metric_name} on {'+'.join(targets)} is {score:.4f}"
    )
