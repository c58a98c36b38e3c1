"""The `shiftsweep` command: its options, and what it prints.
It may import every other part of sweeps.
"""

from shiftsweep.sweeps.cli.process import main

__all__ = ["main"]
