"""Finding examples that are copies of each other, in one domain or in several."""

from dgbench.planning.copies.findings import copies

__all__ = ["copies"]
