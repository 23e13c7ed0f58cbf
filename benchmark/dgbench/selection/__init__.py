"""Applies the selection rules to results. Only this code hides the target. It needs no torch."""
