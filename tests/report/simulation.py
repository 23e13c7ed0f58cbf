"""How often tables make a false claim, and how often they find a true difference.

Run `python -m tests.report.simulation` for the table in docs/statistics.md.
"""

from typing import NamedTuple

import numpy as np
from tabulate import tabulate

from dgbench.significance.paired import compare

TABLES, ALGORITHMS, TARGETS, CORRELATION = 10_000, 10, 4, 0.7
LABELS = ["ERM", *(f"method {i}" for i in range(1, ALGORITHMS))]
#: Of an algorithm's mean over the targets, and of the difference between two such means.
DEVIATION = np.sqrt(CORRELATION + (1 - CORRELATION) / TARGETS)
PAIRED_DEVIATION = np.sqrt(2) * DEVIATION


class Rates(NamedTuple):
    """Shares of the tables."""

    any_mark: float
    any_not_bold: float
    #: Method 1 is marked as better than ERM. ERM is then beaten too.
    found: float


def scores(trials, noise, tables):
    """Tables × algorithms × trials × targets, for algorithms that are equally good."""
    random, shape = np.random.default_rng(0), (tables, ALGORITHMS, trials)
    draw = random.standard_normal
    if noise == "skewed":  # now and then a run goes badly
        draw = lambda size: 1 - random.standard_exponential(size)  # noqa: E731
    own = CORRELATION**0.5 * draw((*shape, 1)) + (1 - CORRELATION) ** 0.5 * draw((*shape, TARGETS))
    if noise in ("unequal", "skewed"):
        own *= np.geomspace(1 / 3, 3, ALGORITHMS)[:, None, None]
    # All algorithms share a trial's luck, and each target's difficulty.
    found = 70 + own + 2 * random.standard_normal((tables, 1, trials, 1)) + 5 * np.arange(TARGETS)
    return found.round() if noise == "rounded" else found


def simulate(trials, noise="normal", gain=0.0, tables=TABLES):
    """`gain` is method 1's true advantage, in standard deviations of a paired difference."""
    averages = scores(trials, noise, tables).mean(axis=-1)
    averages[:, 1] += gain * PAIRED_DEVIATION
    outcomes = []
    for table in averages:
        comparison = compare(dict(zip(LABELS, table, strict=True)), "ERM")
        marked = any(difference.is_real for difference in comparison.differences.values())
        found = comparison.differences[LABELS[1]].low > 0 and "ERM" not in comparison.unbeaten
        outcomes.append((marked, len(comparison.unbeaten) < ALGORITHMS, found))
    return Rates(*np.mean(outcomes, axis=0))


def main():
    lines = []
    for noise in ("normal", "unequal", "rounded", "skewed"):
        for trials in (3, 10):
            equal = simulate(trials, noise)
            found = f"{simulate(trials, gain=2).found:.1%}" if noise == "normal" else ""
            lines.append(
                [noise, trials, f"{equal.any_mark:.1%}", f"{equal.any_not_bold:.1%}", found]
            )
    header = ["Noise", "Trials", "Any mark", "Any row beaten", "True difference found"]
    print(tabulate(lines, header, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
