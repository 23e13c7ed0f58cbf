"""How often a table names a run although nothing crashed, and how often it names a crash.

Run `python -m tests.report.stray_simulation` for the table in docs/statistics.md.
"""

import numpy as np
from tabulate import tabulate

from dgbench.report.statistics.stray_runs import find

TABLES = 10_000
#: Of a selected run's score on each target, in points.
DEVIATIONS = np.array([1.5, 1.7, 0.6, 2.4])
#: Rows, targets and trials.
SHAPES = [(14, 4, 3), (14, 4, 6), (5, 4, 3), (2, 4, 3), (2, 4, 12), (14, 1, 3)]
NOISES, DEPTHS = ("normal", "unequal", "skewed"), (15, 30)


def scores(shape, noise, tables):
    random, size = np.random.default_rng(0), (tables, *shape)
    own = 1 - random.exponential(size=size) if noise == "skewed" else random.normal(size=size)
    if noise == "unequal":
        own *= np.geomspace(1 / 3, 3, shape[0])[:, None, None]
    return 70 + own * DEVIATIONS[: shape[1], None]


def false_alarms(shape, noise, tables=TABLES):
    return np.mean([find(table, 100).any() for table in scores(shape, noise, tables)])


def crashes_named(shape, depth, tables=TABLES):
    """One run of each table, drawn at random, loses `depth` points."""
    random, named = np.random.default_rng(1), []
    for table in scores(shape, "normal", tables):
        run = tuple(random.integers(shape))
        table[run] -= depth
        named.append(find(table, 100)[run])
    return np.mean(named)


def main(tables=TABLES):
    lines = [
        [
            " × ".join(map(str, shape)),
            *(f"{false_alarms(shape, noise, tables):.1%}" for noise in NOISES),
            *(f"{crashes_named(shape, depth, tables):.0%}" for depth in DEPTHS),
        ]
        for shape in SHAPES
    ]
    header = [
        "Rows × targets × trials",
        *(f"Alarms, {noise}" for noise in NOISES),
        *(f"Crash of {depth} named" for depth in DEPTHS),
    ]
    print(tabulate(lines, header, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
