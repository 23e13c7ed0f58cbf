"""Packing a sweep's results for others, and merging theirs into a store."""
