"""The CPU time of the findings about a table's columns: python -m tests.speed.findings"""

import time

import numpy as np

from tests.plugins.own.findings.simulation import SHAPES, findings_of, sound_table

if __name__ == "__main__":
    for sites, rows in [(10, 10_000), (10, 100_000), (10_000, 100)]:
        table = sound_table(np.random.default_rng(0), (sites, rows + 0.5, rows + 0.5), 0.3, False)
        start = time.process_time()
        found = [each.kind for each in findings_of(table)]
        seconds = time.process_time() - start
        print(
            f"{len(table.y):,} rows, {len(SHAPES)} columns, {sites:,} sites: {seconds:.1f} s", found
        )
