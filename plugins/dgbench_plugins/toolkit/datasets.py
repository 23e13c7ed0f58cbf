"""Tests for the kinds of dataset that DomainBed's search spaces treat differently."""

import dgbench as dg

_LARGEST_SMALL_SIDE = 32


def has_large_images(dataset: dg.Dataset) -> bool:
    """True for photographs, which suit a pretrained network. False for digits, signals, vectors."""
    shape = dataset.input_shape
    return len(shape) == 3 and min(shape[1:]) > _LARGEST_SMALL_SIDE


def is_one_of(dataset: dg.Dataset, *class_names: str) -> bool:
    return any(base.__name__ in class_names for base in type(dataset).__mro__)
