"""The tests' constants, apart from the tests so that planning need not import SciPy."""

#: The chance that a table's declared claims include a false one, and the same for its other claims.
ALPHA = 0.05
POWER = 0.8
FEWEST_TRIALS, MOST_TRIALS = 3, 10_000
#: With more declared comparisons than this, strata make too many false claims on skewed noise.
MOST_WITH_STRATA = 5
