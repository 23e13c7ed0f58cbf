"""How often sound tables get a finding, and how often a planted fault gets the right one.

python -m tests.plugins.own.findings.simulation [TABLES]
"""

import sys
from collections import Counter

import numpy as np

from dgbench_plugins.datasets.own.class_overlap import unshared_classes
from dgbench_plugins.datasets.own.findings import ReadTable, column_findings
from dgbench_plugins.datasets.own.lacking_columns import domains_without, lacking_columns

#: The number of sites, and the least and most rows of one.
LAYOUTS = {
    "2 sites of 50 to 500 rows": (2, 50, 500),
    "4 sites of 100 to 300 rows": (4, 100, 300),
    "5 sites of 10 to 40 rows": (5, 10, 40),
    "30 sites of 20 to 2,000 rows": (30, 20, 2000),
    "300 sites of 5 to 50 rows": (300, 5, 50),
}
#: The standard deviation of the sites' means, in that of the rows within a site.
SHIFTS = (0.3, 1.0)


def _logistic(z):
    return 1 / (1 + np.exp(-z))


#: Each makes a column from a generator and a normal variable, which holds the site's shift.
SHAPES = {
    "weight": lambda r, z: (75 * np.exp(0.18 * z)).round(1),
    "age": lambda r, z: (55 + 14 * z).clip(18, 99).round(),
    "body temperature": lambda r, z: (37 + 0.6 * z).round(1),
    "air temperature": lambda r, z: (12 + 7 * z).round(),
    "cholesterol": lambda r, z: (220 * np.exp(0.2 * z)).round(),
    "glucose": lambda r, z: (6 * np.exp(0.3 * z)).round(1),
    "fraction": lambda r, z: _logistic(0.8 * z).round(2),
    "saturation": lambda r, z: (100 - np.exp(1 + 0.6 * z)).clip(50).round(),
    "centred": lambda r, z: z,
    "heavy tails": lambda r, z: (20 * (z + r.standard_t(2, len(z)))).round(),
    "cost": lambda r, z: np.exp(5 + z).round(),
    "price": lambda r, z: 100 * np.exp(1 + 0.7 * z).round().clip(1) - 1,
    "rounded": lambda r, z: 10 * (13 + 2 * z).round(),
    "small count": lambda r, z: r.poisson(np.exp(0.5 * z)),
    "large count": lambda r, z: r.poisson(60 * np.exp(0.4 * z)),
    "rain": lambda r, z: (r.random(len(z)) < _logistic(z - 1)) * r.gamma(1.5, 5, len(z)).round(1),
    "spending": lambda r, z: (r.random(len(z)) < 0.6) * np.exp(4 + 0.6 * z).round(2),
    "flag": lambda r, z: z > 0,
    "rare flag": lambda r, z: z > 2,
    "rating": lambda r, z: (3 + z).round().clip(1, 5),
    "change": lambda r, z: z.round().clip(-1, 1),
    "sparse": lambda r, z: np.where(r.random(len(z)) < _logistic(0.5 * z - 1), z, np.nan),
    "ward": lambda r, z: (2 + z).round().clip(0, 4),
    "diagnosis": lambda r, z: r.zipf(1.5, len(z)) % 60,
}
_LEVELS = {"ward": list("ABCDE"), "diagnosis": [f"{'EJK'[i % 3]}{i}" for i in range(60)]}


def sound_table(random, layout, shift, is_regression):
    """Sites differ in each column's mean and spread, and in the label. Some columns predict it."""
    sites, least, most = layout
    sizes = np.exp(random.uniform(np.log(least), np.log(most), sites)).astype(int)
    site = np.repeat(np.arange(sites), sizes)
    z = random.normal(size=(len(site), len(SHAPES)))
    y = z @ random.normal(0, 0.3, len(SHAPES)) + random.normal(0, 0.5, sites)[site]
    y += random.normal(size=len(site))
    z *= np.exp(random.normal(0, 0.15, (sites, len(SHAPES))))[site]
    z += random.normal(0, shift, (sites, len(SHAPES)))[site]
    columns = [shape(random, z[:, i]) for i, shape in enumerate(SHAPES.values())]
    ends = sizes.cumsum().tolist()
    return ReadTable(
        x=np.stack(columns, axis=1).astype(np.float32),
        levels={name: _LEVELS.get(name) for name in SHAPES},
        spans={f"s{i}": slice(end - sizes[i], end) for i, end in enumerate(ends)},
        y=np.exp(3 + 0.3 * y) if is_regression else (y > 0.5).astype(int),
        classes=["days"] if is_regression else ["healthy", "ill"],
        is_regression=is_regression,
        groups=None,
    )


def findings_of(table):
    lacking = {c.name: domains_without(np.isnan(c.rows), table.spans) for c in table.inputs()}
    found = [*column_findings(table), *lacking_columns(lacking)]
    if not table.is_regression:
        found += unshared_classes({d: table.y[s] for d, s in table.spans.items()}, table.classes)
    return found


def _at_one_site(change):
    def planted(random, values, table):
        span = table.spans[random.choice(table.domains)]
        values[span] = change(values[span])

    return planted


def _in_some_rows(mark):
    def planted(random, values, table):
        values[random.choice(len(values), max(3, len(values) // 20), replace=False)] = mark

    return planted


def _for_the_ill(random, values, table):
    values[table.y == 0] = np.nan


#: The column, what happens to it, and the kind of finding that has to name it.
FAULTS = {
    "kg as lb": ("weight", _at_one_site(lambda v: v * 2.2046), "other-units"),
    "°C as °F, body": ("body temperature", _at_one_site(lambda v: v * 1.8 + 32), "other-units"),
    "°C as °F, air": ("air temperature", _at_one_site(lambda v: v * 1.8 + 32), "other-units"),
    "mmol/L as mg/dL": ("glucose", _at_one_site(lambda v: (v * 18).round()), "other-units"),
    "fraction as percent": ("fraction", _at_one_site(lambda v: v * 100), "other-units"),
    "cents, skewed": ("cost", _at_one_site(lambda v: v * 100), "other-units"),
    "0 and 1 as 1 and 2": ("flag", _at_one_site(lambda v: v + 1), "other-codes"),
    "constant at a site": ("cholesterol", _at_one_site(lambda v: 0), "constant-measurements"),
    "absent at a site": ("weight", _at_one_site(lambda v: np.nan), "lacking-columns"),
    "-999 in 5% of rows": ("centred", _in_some_rows(-999), "missing-marks"),
    "9999 in 5%, skewed": ("cost", _in_some_rows(9999), "missing-marks"),
    "-1 in 5%": ("age", _in_some_rows(-1), "missing-marks"),
    "0 in 5%": ("cholesterol", _in_some_rows(0), "zeros"),
    "filled for one class": ("glucose", _for_the_ill, "one-class-columns"),
}


def false_alarms(layout, shift, tables):
    """How many tables get any finding, a serious one, and one of each kind."""
    tally = Counter()
    for seed in range(tables):
        found = findings_of(sound_table(np.random.default_rng(seed), layout, shift, seed % 2 == 1))
        tally.update(each.kind for each in found)
        tally.update(any=bool(found), serious=any(each.serious for each in found))
    return tally


def detections(fault, layout, shift, tables):
    name, plant, kind = FAULTS[fault]
    found = 0
    for seed in range(tables):
        random = np.random.default_rng([1, seed])
        table = sound_table(random, layout, shift, is_regression=False)
        plant(random, table.x[:, list(SHAPES).index(name)], table)
        found += any(f.kind == kind and name in f.text for f in findings_of(table))
    return found


def main(tables):
    print(f"Of {tables} sound tables with {len(SHAPES)} columns, those with a finding:")
    for shift in SHIFTS:
        for name, layout in LAYOUTS.items():
            print(f"  shift {shift}, {name}: {dict(false_alarms(layout, shift, tables))}")
    tables //= 5
    print(f"Of {tables} tables with a fault, at shift {SHIFTS[0]}, those in which it is named:")
    for fault in FAULTS:
        found = [detections(fault, layout, SHIFTS[0], tables) for layout in LAYOUTS.values()]
        shifted = detections(fault, list(LAYOUTS.values())[1], SHIFTS[1], tables)
        print(f"  {fault}: {found}; with 4 sites at shift {SHIFTS[1]}: {shifted}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
