"""Ties each result to the outside code that made it: the code of every plugin that is not built in.

A built-in is known by its `version` alone, which is part of a run's id.
"""
