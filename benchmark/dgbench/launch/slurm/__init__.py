"""Runs sweeps on a SLURM cluster. docs/architecture.md explains the design."""
