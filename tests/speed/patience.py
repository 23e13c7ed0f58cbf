"""What patience saves and costs on the UCI heart disease table: python -m tests.speed.patience CSV

The same sweep is launched without patience and with each of several. A second argument names a
folder that keeps the runs.
"""

import sys
import tempfile

import pandas as pd

import dgbench as dg

PATIENCES = (3, 5)
SWEEP = {"algorithms": ["ERM"], "datasets": ["heart"], "trials": 5, "candidates": 2}


def measure(table, store, patience=None):
    """The steps of all runs together, and each trial's mean accuracy over the targets."""
    keys = SWEEP | ({"patience": patience} if patience else {})
    data = {"kind": "table", "data": table, "label": "ill", "domain": "dataset"}
    sweep = dg.launch_sweep(
        keys | {"dataset": {"heart": data}}, name=f"heart-{patience}", workers=1, store=store
    )
    steps = sweep.evaluations.groupby("run", observed=True)["step"].max().sum()
    return steps, 100 * sweep.scores.groupby("trial")["value"].mean()


if __name__ == "__main__":
    table = pd.read_csv(sys.argv[1])
    table["ill"] = table.pop("HeartDisease").gt(0).map({True: "ill", False: "healthy"})
    table = table.drop(columns="id")  # it gives the hospital away
    with tempfile.TemporaryDirectory() as scratch:
        store = sys.argv[2] if len(sys.argv) > 2 else scratch
        all_steps, full = measure(table, store)
        print(f"no patience: {full.mean():.2f} ± {full.sem():.2f}")
        for patience in PATIENCES:
            steps, scores = measure(table, store, patience)
            change = scores - full
            print(
                f"patience {patience}: {steps / all_steps:.1%} of the steps; {scores.mean():.2f} ± "
                f"{scores.sem():.2f}, a change of {change.mean():+.2f} ± {change.sem():.2f}"
            )
