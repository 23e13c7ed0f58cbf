"""Checks predictions against sweeps with known noise: `python -m tests.design.simulation`."""

from types import SimpleNamespace

import numpy as np

from dgbench import names
from dgbench.design.noise import typical_noise
from dgbench.significance.looks import at_looks
from dgbench.significance.power import detectable_at_looks, plausible_factors

#: The standard deviation of one row's score on each target, like PACS's.
NOISE = np.array([1.5, 1.7, 0.6, 2.4])
#: Of each target's part in the mean difference between two independent rows.
VARIANCES = 2 * NOISE**2 / len(NOISE) ** 2
COLUMNS = [("data", str(i)) for i in range(len(NOISE))]
#: Looks, the number of declared comparisons, and whether the targets are strata.
DESIGNS = [((3,), 1, True), ((6,), 1, True), ((3, 6, 12), 2, True), ((3, 6, 12), 1, False)]


def is_found(random, gain, looks, among, strata):
    first, second = random.normal(size=(2, looks[-1], len(NOISE))) * NOISE
    if not strata:
        first, second = first.mean(axis=1, keepdims=True), second.mean(axis=1, keepdims=True)
    found = at_looks(first + gain, second, looks, among)
    return found.is_real and found.mean > 0


def from_known_noise(looks, among, strata):
    return detectable_at_looks(VARIANCES if strata else VARIANCES.sum(keepdims=True), looks, among)


def from_a_pilot(random, trials, looks, among, strata):
    """The prediction, and the ends of its range."""
    scores = {row: random.normal(size=(1, len(NOISE), trials)) * NOISE[:, None] for row in "ab"}
    groups = [[column] for column in COLUMNS] if strata else [COLUMNS]
    weights = [dict.fromkeys(group, 1 / len(NOISE)) for group in groups]
    pilot = SimpleNamespace(columns=COLUMNS, trials=trials)
    noise = typical_noise(pilot, scores, [("a", "b")], weights)
    predicted = detectable_at_looks(noise.variances, looks, among)
    return predicted, *(predicted * factor for factor in plausible_factors(noise.freedom))


def main(sweeps=10_000, pilots=1000):
    random, lines = np.random.default_rng(0), []
    for design in DESIGNS:
        truth = from_known_noise(*design)
        found = [np.mean([is_found(random, truth, *design) for _ in range(sweeps)])]
        for trials in (3, 10):
            guesses = np.array([from_a_pilot(random, trials, *design) for _ in range(pilots)])
            each = np.repeat(guesses[:, 0], sweeps // pilots)
            found.append(np.mean([is_found(random, gain, *design) for gain in each]))
            found.append(np.mean((guesses[:, 1] <= truth) & (truth <= guesses[:, 2])))
        lines.append([*map(str, design), *(f"{each:.0%}" for each in found)])
    header = ["looks", "comparisons", "strata", "known noise"]
    print(names.grid([*header, "pilot of 3", "in range", "pilot of 10", "in range"], lines))


if __name__ == "__main__":
    main()
