"""Datasets of human activities, recorded by a phone's motion sensors."""
