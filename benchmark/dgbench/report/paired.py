"""The paired tests under their public name. See docs/statistics.md."""

from dgbench.report.statistics.paired import *  # noqa: F403
