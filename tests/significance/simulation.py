"""How often a declared comparison finds a true gain, and how often it makes a false claim.

Run `python -m tests.significance.simulation` for the tables in docs/statistics.md.
"""

from typing import NamedTuple

import numpy as np
from tabulate import tabulate

from dgbench.significance.paired import compare

TABLES, GAIN, SHARED_CORRELATION = 10_000, 2.0, 0.27
#: Of a selected run's score on each of four targets, in points. They resemble PACS's.
DEVIATIONS = np.array([1.5, 1.7, 0.6, 2.4])
LABELS = ["ERM", "Mine", *(f"method {i}" for i in range(12))]
NOISES = ["normal", "unequal", "exponential", "crashes", "crashes in one row", "unequal, skewed"]


class Rates(NamedTuple):
    #: The share of the tables with a claim, and with the claim that Mine is better than ERM.
    any_claim: float
    found: float
    #: How many trials a launch would train, on average.
    trials: float


def scores(noise, trials, tables, correlation=0.0):
    """Tables × algorithms × trials × targets, for algorithms that are equally good."""
    random, shape = np.random.default_rng(0), (tables, len(LABELS), trials, len(DEVIATIONS))
    is_skewed = noise in ("exponential", "unequal, skewed")
    own = 1 - random.standard_exponential(shape) if is_skewed else random.standard_normal(shape)
    common = random.standard_normal((*shape[:-1], 1))
    found = ((1 - correlation) ** 0.5 * own + correlation**0.5 * common) * DEVIATIONS
    if noise.startswith("unequal"):
        found[:, 0] /= 3
        found[:, 1] *= 3
    if noise.startswith(("crashes", "deep crashes")):
        chance, loss = (0.03, 30) if noise.startswith("deep") else (0.1, 8)
        rows = slice(1, 2) if noise.endswith("in one row") else slice(None)
        found[:, rows] -= loss * ((random.random(shape) < chance) - chance)[:, rows]
    return 70 + 5 * np.arange(len(DEVIATIONS)) + found


def simulate(looks, noise="normal", gain=0.0, declared=1, per_target=True, tables=TABLES):
    """Mine is compared with the first `declared` other rows, or with ERM among all pairs if 0."""
    every = scores(noise, looks[-1], tables, 0 if per_target else SHARED_CORRELATION)
    every[:, 1] += gain
    pairs = [("Mine", label) for label in LABELS if label != "Mine"][:declared]
    # A declared test reads only its own rows, and the others would take most of the time.
    rows = declared + 1 if declared else len(LABELS)
    outcomes = []
    for table in every if per_target else every.mean(axis=-1):
        by_label = dict(zip(LABELS[:rows], table, strict=False))
        made = compare(by_label, "ERM", declared=pairs, looks=looks)
        tests = list(made.declared.values()) or list(made.differences.values())
        has_claim, is_found = any(each.is_real for each in tests), made.differences["Mine"].low > 0
        outcomes.append((has_claim, is_found, _trials_trained(by_label, pairs, looks)))
    return Rates(*np.mean(outcomes, axis=0))


def _trials_trained(scores, pairs, looks):
    for look in looks[:-1]:
        so_far = {label: each[:look] for label, each in scores.items()}
        tests = compare(so_far, declared=pairs, looks=looks).declared.values()
        if all(each.is_real for each in tests):
            return look
    return looks[-1]


def power_table():
    lines = []
    for looks in [3], [6], [3, 6, 12]:
        for per_target in False, True:
            rates = simulate(looks, gain=GAIN, per_target=per_target)
            explored = simulate(looks[-1:], gain=GAIN, declared=0, per_target=per_target)
            trials = ", ".join(map(str, looks))
            trials += f" (mean {rates.trials:.1f})" if len(looks) > 1 else ""
            draws = "per-target" if per_target else "shared"
            lines.append([trials, draws, f"{explored.found:.0%}", f"{rates.found:.0%}"])
    return tabulate(lines, ["Trials", "Draws", "Exploratory", "Declared"], "github")


def error_table():
    designs = {
        "6 trials": ([6], 1),
        "Looks at 3, 6": ([3, 6], 1),
        "Looks at 3, 6, 12": ([3, 6, 12], 1),
        "5 declared": ([6], 5),
        "13 declared": ([6], 13),
    }
    lines = [
        [noise, *(f"{simulate(looks, noise, 0, n).any_claim:.1%}" for looks, n in designs.values())]
        for noise in [*NOISES, "deep crashes in one row"]
    ]
    return tabulate(lines, ["Noise", *designs], "github")


if __name__ == "__main__":
    print(power_table(), error_table(), sep="\n\n")
