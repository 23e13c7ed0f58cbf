"""Which differences between algorithms are real. Pure functions of scores."""
