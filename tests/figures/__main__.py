"""Adds the figures of every built-in whose version has none."""

from tests import figures

for key in figures.built_ins():
    if key not in figures.stored():
        figures.add(*key)
        print("Added", *key)
