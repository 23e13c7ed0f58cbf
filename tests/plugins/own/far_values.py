"""How often `predict` warns of far values on a real table, when each site is held out in turn.

python -m tests.plugins.own.far_values FILE DOMAIN[,DOMAIN] [DROPPED ...]
"""

import sys

import numpy as np
import pandas as pd
import torch

from dgbench_plugins.datasets.own.encoder import Encoder
from dgbench_plugins.datasets.own.ranges import far_values, seen_in_training

FACTORS = {"x365": 365.25, "/365": 1 / 365.25, "x12": 12}
SINGLE_ROWS = 100


def warns(values, seen):
    return any(far_values("", values, seen))


def measure(frame, sites, has_ranges):
    x, random = frame.to_numpy(np.float32), np.random.default_rng(0)
    alarms, single, caught = [], [], {name: [] for name in FACTORS}
    for site in np.unique(sites):
        saved = Encoder.fit(torch.from_numpy(x[sites != site]), [False] * x.shape[1]).to_json()
        seen = seen_in_training(saved if has_ranges else {"scaling": saved["scaling"]})
        new = x[sites == site]
        alarms.append([c for c, v, s in zip(frame, new.T, seen, strict=True) if warns(v, s)])
        single += [any(map(warns, row[:, None], seen)) for row in random.choice(new, SINGLE_ROWS)]
        for name, factor in FACTORS.items():
            pairs = zip(new.T, seen, strict=True)
            caught[name] += [warns(v * factor, s) for v, s in pairs if len(set(v[v > 0])) > 2]
    print(
        f"{'range' if has_ranges else 'mean'}: {sum(map(bool, alarms))} of {len(alarms)} sites "
        f"{sorted({c for each in alarms for c in each})}, {np.mean(single):.2%} of single rows;",
        *(f"{name} {np.mean(found):.0%}" for name, found in caught.items()),
    )


if __name__ == "__main__":
    file, domain, *dropped = sys.argv[1:]
    table = pd.read_csv(file, sep="\t" if ".tsv" in file else ",", low_memory=False)
    numbers = table.drop(columns=[*domain.split(","), *dropped]).select_dtypes("number")
    for has_ranges in (True, False):
        measure(numbers, table.groupby(domain.split(",")).ngroup().to_numpy(), has_ranges)
