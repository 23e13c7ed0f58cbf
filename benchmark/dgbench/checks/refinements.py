"""What every refinement promises."""

from dgbench.checks.check import Suite
from dgbench.planning.chains import Chain, chain_of

suite: Suite[Chain] = Suite(lambda registry, name, data_dir: chain_of(registry, [name]))
