"""Means, paired tests, and what they allow a table to say."""
