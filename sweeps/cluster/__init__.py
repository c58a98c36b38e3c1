"""Submitting a sweep to Ray Jobs or Slurm, following it, and fetching its results.
It may import executors and what that may import.
"""
