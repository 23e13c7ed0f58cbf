"""Stores with chosen scores, made without training."""

import dataclasses
import json

import numpy as np

from tests.helpers import made_up_result, plan_of
from tests.report.test_breakdowns import fill_with

OTHER = "[dataset.Other]\nkind = 'Blobs'\nscramble = 'west'\n"


def variants(labels):
    """Each has a width of its own, or they would share their runs."""
    return "".join(
        f"[algorithm.{json.dumps(label)}]\nbase = 'ERM'\n"
        f"[hparams.{json.dumps(label)}]\nbatch_size = {9 + i}\n"
        for i, label in enumerate(labels)
        if label != "ERM"
    )


def fill_scores(store, scores, tables="", with_variants=True, **keys):
    """`scores` has each algorithm's, by trial, or a function of the run. None is a missing run."""

    def result(run):
        each = scores[run.algorithm.label]
        score = each(run) if callable(each) else each[run.spec.trial]
        if score is None:
            return None
        return made_up_result(run, {f"{run.spec.held_out[0]}/in": [score]}, steps=[12])

    keys = {"algorithms": list(scores), "trials": 3} | keys
    return fill_with(store, plan_of(variants(scores) * with_variants + tables, **keys), result)


def fill_lifelike(store, labels, tables="", skip=lambda run: False, **keys):
    """Rising curves, in which later algorithms do better and validation predicts the target."""
    random, steps = np.random.default_rng(0), np.arange(2, 13, 2)

    def result(run):
        [target] = run.spec.held_out[:1]
        skill = 12 * labels.index(run.algorithm.label) / len(labels) + run.spec.trial
        quality = random.normal(0, 2) - 30 * np.exp(-steps / 3)
        correct = {
            f"{name}/out": 85 + quality + random.normal(0, 1, 6) for name in run.dataset.domains
        }
        correct[f"{target}/in"] = 70 - 3 * len(target) + skill + quality + random.normal(0, 0.5, 6)
        made_up = made_up_result(run, correct, steps=steps.tolist())
        provenance = {**made_up.provenance, "seconds": 20 + skill, "device": "cpu", "threads": 1}
        log = [{"loss": 2 / step} for step in steps]
        return not skip(run) and dataclasses.replace(made_up, provenance=provenance, log=log)

    keys = {"algorithms": labels, "trials": 3, "targets": ["north", "east"]} | keys
    return fill_with(store, plan_of(variants(labels) + tables, **keys), result)
