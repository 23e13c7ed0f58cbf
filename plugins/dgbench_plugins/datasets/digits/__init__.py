"""Datasets made from MNIST's handwritten digits."""
