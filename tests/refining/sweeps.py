import json
from pathlib import Path

from tests import helpers

TOYS = Path(__file__).with_name("toys.py")


def row(label, refine, base="ERM"):
    return f"[algorithm.{json.dumps(label)}]\nbase = '{base}'\nrefine = {json.dumps(refine)}\n"


def plan_of(rows, tables="", listed=(), base="ERM", **keys):
    """`rows` gives each label's refinements. The sweep has three candidates of a tiny network."""
    usual = {
        "algorithms": [*listed, *rows],
        "plugins": [str(helpers.TOYS), str(TOYS)],
        "candidates": 3,
        "backbone": "Widths",
    }
    text = "".join(row(label, refine, base) for label, refine in rows.items())
    return helpers.plan_of(text + tables, **usual | keys)


def run_of(plan, label):
    return next(plan.own_runs([label]))


def logits_of(store, run):
    """By split, at each step."""
    kept = store.kept.predictions(run.id, store.runs.result(run.id))
    return {split: each.logits for split, each in kept.splits.items()}
