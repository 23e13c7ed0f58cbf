"""Datasets of photographs and other image files."""
