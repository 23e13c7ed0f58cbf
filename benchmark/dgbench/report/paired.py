"""The paired tests under their public name. See docs/statistics.md."""

from dgbench.significance.paired import *  # noqa: F403
