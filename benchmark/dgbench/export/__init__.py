"""Exporting a selected model, and predicting with it."""
