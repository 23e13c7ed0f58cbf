"""Applies the selection rules to results. It alone hides the target, and it needs no torch."""
