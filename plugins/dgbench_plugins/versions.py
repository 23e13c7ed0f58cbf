"""The built-ins whose `version` is above 1. A table reads it here, without importing torch."""

from collections.abc import Mapping

#: By kind and name, as in `{("algorithm", "ERM"): 2}`.
RISEN: Mapping[tuple[str, str], int] = {}
