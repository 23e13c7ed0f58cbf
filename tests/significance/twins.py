"""How often ERM is told apart from a twin that differs only in its own randomness.

Run `python -m tests.significance.twins HEART.csv` for the figures in docs/statistics.md. It trains
3,840 small runs into the store of the current folder, and goes on where it was stopped.
"""

import sys

import numpy as np
import pandas as pd
from tabulate import tabulate

import dgbench as dg
from dgbench.report.paired import compare
from dgbench_plugins.algorithms.erm import ERM

TRIALS, TABLES, PAIR = 240, 10_000, ("Twin", "ERM")
DESIGNS = [[3], [6], [3, 6, 12]]


class Twin(ERM):
    """Other first weights, other batches and other dropout."""

    def __init__(self, setup):
        super().__init__(setup)
        for module in self.backbone.modules():
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()

    def update(self, batch):
        return super().update(self.draw())


def train(path):
    """Each row's scores, as trials × targets."""
    heart = pd.read_csv(path).drop(columns="id")
    heart["ill"] = heart.pop("HeartDisease") > 0
    table = {"kind": "table", "data": heart, "label": "ill", "domain": "dataset"}
    sweep = {"algorithms": ["ERM", Twin], "datasets": ["heart"], "dataset": {"heart": table}}
    sweep |= {"draws": "per-target", "trials": TRIALS, "candidates": 2}
    scores = dg.launch_sweep(sweep | {"steps": 40, "eval_every": 20}, name="twins").scores
    return {
        label: lines.pivot(index="trial", columns="target", values="value").to_numpy()
        for label, lines in scores.groupby("algorithm")
    }


def told_apart(scores, looks, tables):
    """`tables` has the trials of each table."""
    found = (
        compare({k: v[trials] for k, v in scores.items()}, declared=[PAIR], looks=looks)
        for trials in tables
    )
    return [each.declared[PAIR].is_real for each in found]


def main(path):
    scores, random, lines = train(path), np.random.default_rng(0), []
    for looks in DESIGNS:
        apart = told_apart(scores, looks, np.arange(TRIALS).reshape(-1, looks[-1]))
        drawn = [random.choice(TRIALS, looks[-1], replace=False) for _ in range(TABLES)]
        share = np.mean(told_apart(scores, looks, drawn))
        lines.append([", ".join(map(str, looks)), f"{sum(apart)} of {len(apart)}", f"{share:.1%}"])
    print(tabulate(lines, ["Trials", "Disjoint tables", "Random tables"], "github"))
    gaps = np.corrcoef((scores["Twin"] - scores["ERM"]).T)
    print(f"Mean correlation between targets: {gaps[np.triu_indices(len(gaps), 1)].mean():.2f}")


if __name__ == "__main__":
    main(sys.argv[1])
