"""Trains a plan's runs, locally or on SLURM. This is the only code that uses submitit."""
