"""Sweeps on a SLURM cluster. docs/architecture.md says why each part is as it is."""
