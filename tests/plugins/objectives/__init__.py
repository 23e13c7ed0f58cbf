"""Each algorithm against its mathematics, worked out the slow way in float64.

A test copies the algorithm's initial networks, trains the copies by the formulas, and compares
every weight after every update. Nothing of `dgbench_plugins` enters an expected value.
"""
